// What other code in the process may do to the device, behind Perch's back. Each backend's conformance folder
// defines these with its vendor's own API.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <perch/stream.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace conformance {

// A call that would never return beside a kernel that never left. It throws if the vendor reports an error.
struct ForeignCall {
  std::string name;
  std::function<void()> run;
};

// Some, such as the first launch of a kernel, stall only once in a process.
std::vector<ForeignCall> foreign_calls();

// Holds a capture open, in the strictest mode that the vendor has, while `meanwhile` runs on another thread.
// Then it runs what was captured, and throws unless that worked. A backend with no capture keeps its own work
// going instead.
void foreign_capture(const std::function<void()>& meanwhile);

// A stream that Perch did not make.
std::shared_ptr<std::remove_pointer_t<perch::NativeStream>> foreign_stream();

// Device memory that Perch did not allocate. Freeing it stalls as the vendor's call does.
std::shared_ptr<std::byte> foreign_memory(std::size_t bytes);

// Gives the stream a copy in any direction.
void foreign_copy(perch::NativeStream stream, std::span<const std::byte> from, std::byte* to);

// Captures what `enqueue` gives to the stream, in that same mode, and returns a function that launches it
// there.
std::function<void()> foreign_graph(perch::NativeStream stream,
                                    const std::function<void(perch::NativeStream)>& enqueue);

// What the program needs to know of the vendor, to pick a device and to say what a run was made with.
struct Vendor {
  // Lists the devices that a process sees, so -1 hides them all. It is null where no GPU is needed.
  const char* visible_devices_variable;
  std::vector<const char*> setting_variables;  // Those that change how kernels run.
  std::string toolkit_version;
  std::string (*driver_version)();
  std::size_t (*device_bytes_in_use)();  // By any process.
};
Vendor vendor();

}  // namespace conformance
