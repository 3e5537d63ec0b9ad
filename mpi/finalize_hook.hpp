// Runs a function when the application calls MPI_Finalize, while other threads can still call MPI.
#pragma once

#include <mpi.h>

#include <functional>

#include "core/support/noncopyable.hpp"

namespace perch::detail {

class FinalizeHook : Noncopyable {
 public:
  // The function must not throw. It may run more than once, and also runs in the destructor.
  explicit FinalizeHook(std::function<void()> function);
  ~FinalizeHook();

  void run() const;

 private:
  std::function<void()> function_;
  int key_ = MPI_KEYVAL_INVALID;
};

}  // namespace perch::detail
