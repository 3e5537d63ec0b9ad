// perch-conformance-mpi: every rank runs every case, and the first failure on any ends them all. It takes
// GoogleTest's options.
#include <gtest/gtest.h>
#include <mpi.h>

#include <cstdlib>
#include <iostream>

#include "case.hpp"

// tests/ranks.cmake checks that each requirement is named.
bool conformance::declare(std::string_view /*name*/, std::string_view /*requirements*/) noexcept {
  return true;
}

namespace {

// The other ranks would wait for this one for ever.
class Abort : public testing::EmptyTestEventListener {
 public:
  explicit Abort(int rank) : rank_(rank) {}

  void OnTestStart(const testing::TestInfo& test) override { test_ = &test; }
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::cerr << test_->name() << " failed on rank " << rank_ << ": " << result << std::flush;
    std::_Exit(1);
  }

 private:
  int rank_;
  const testing::TestInfo* test_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  // MPI starts once in a process, so a case that starts it must run alone.
  GTEST_FLAG_SET(filter, "-Alone.*");
  testing::InitGoogleTest(&argc, argv);
  const bool is_alone = GTEST_FLAG_GET(filter).starts_with("Alone.");
  int rank = 0;
  if (!is_alone) {
    int level = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2) {
      std::cerr << "this needs two ranks or more; start it with mpirun -n 2\n";
      MPI_Finalize();
      return 1;
    }
  }
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (rank != 0) delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Abort(rank));
  const int status = RUN_ALL_TESTS();
  if (!is_alone) MPI_Finalize();
  return testing::UnitTest::GetInstance()->test_to_run_count() > 0 ? status : 1;
}
