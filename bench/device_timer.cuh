// Times work on the device with a pair of CUDA's events, so that both sides of a row are timed alike.
#pragma once

#include "raw.cuh"

namespace raw {

class DeviceTimer {
 public:
  // Returns the microseconds that the device takes for what `enqueue` gives to the stream.
  template <class Enqueue>
  double microseconds_of(cudaStream_t stream, const Enqueue& enqueue) const {
    check(cudaEventRecord(start_.get(), stream));
    enqueue();
    check(cudaGetLastError());
    check(cudaEventRecord(end_.get(), stream));
    check(cudaEventSynchronize(end_.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()));
    return 1000.0 * milliseconds;
  }

 private:
  using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

  static Event make_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event));
    return {event, cudaEventDestroy};
  }

  Event start_ = make_event();
  Event end_ = make_event();
};

}  // namespace raw
