// A Kokkos application that shares a View with Perch. Kokkos fills a matrix, a loop of Perch's doubles it,
// and a persistent kernel then answers queries for the sums of its rows.
#include <Kokkos_Core.hpp>

#include <functional>
#include <iostream>
#include <perch/perch.hpp>

namespace {

using Matrix = Kokkos::View<double**>;

constexpr int rows = 3;
constexpr int columns = 100;

struct RowSum {
  using Accepts = perch::Messages<int>;
  perch::StridedSpan<const double, 2> matrix;

  PERCH_DEVICE double operator()(perch::Context<RowSum>& ctx, int row) const {
    double own = 0;
    for (auto column = ctx.rank(); column < matrix.extent(1); column += ctx.size())
      own += matrix(row, column);
    return ctx.block_reduce(own, std::plus<>());
  }
};

void fill_with_kokkos(const Kokkos::DefaultExecutionSpace& space, const Matrix& matrix) {
  Kokkos::parallel_for(
      "fill", Kokkos::RangePolicy<>(space, 0, std::int64_t{rows} * columns),
      KOKKOS_LAMBDA(std::int64_t at) { matrix(at / columns, at % columns) = static_cast<double>(at); });
}

// The stream's work must follow Kokkos's.
void double_and_query(const perch::Device& device, perch::Stream& stream, const Matrix& view) {
  const perch::StridedSpan matrix(view);
  stream.parallel_for(
      perch::IndexRange(rows, columns),
      [=] PERCH_DEVICE(std::uint64_t row, std::uint64_t column) { matrix(row, column) *= 2; });
  const auto sums = device.spawn("sums", RowSum{matrix}, perch::LaunchOptions::single_block(32));
  sums.hold_until(stream.record());
  for (int row = 0; row < rows; ++row) std::cout << "row " << row << " adds up to " << sums.call(row) << '\n';
}

// A Kokkos for the same kind of GPU as Perch's backend has a stream that Perch can borrow.
template <class Space>
concept HasCudaStream = requires(Space space) { perch::NativeStream{space.cuda_stream()}; };
template <class Space>
concept HasHipStream = requires(Space space) { perch::NativeStream{space.hip_stream()}; };

template <class Space>
void run_in(const Space& space) {
  const perch::Device device;
  if constexpr (HasCudaStream<Space> || HasHipStream<Space>) {
    perch::NativeStream native = nullptr;
    if constexpr (HasCudaStream<Space>)
      native = space.cuda_stream();
    else
      native = space.hip_stream();
    perch::Stream stream = perch::Stream::borrow(device, native);
    const Matrix matrix("matrix", rows, columns);
    fill_with_kokkos(space, matrix);
    double_and_query(device, stream, matrix);
  } else {
    // Kokkos runs on the host, so the View wraps memory that both the host and the device can use.
    perch::CoherentBuffer<double> memory(device, std::size_t{rows} * columns);
    perch::Stream stream(device);
    const Matrix matrix(memory.data(), rows, columns);
    fill_with_kokkos(space, matrix);
    space.fence();
    double_and_query(device, stream, matrix);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  run_in(Kokkos::DefaultExecutionSpace());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
