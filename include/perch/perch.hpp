// Includes all of Perch but chrome_trace.hpp, half.hpp, math.hpp and mpi.hpp. A file that was named to
// perch_kernel_sources() gets the device side too.
#pragma once

/// @namespace perch
/// Kernels that stay resident on the GPU and are driven by messages, and ordinary launches. Start from
/// Device.

// Perch does not need these two, but programs rely on getting them from this header.
#include <algorithm>
#include <ranges>

#include "perch/buffer.hpp"
#include "perch/channel.hpp"
#include "perch/clock.hpp"
#include "perch/completion_queue.hpp"
#include "perch/copyable.hpp"
#include "perch/device.hpp"
#include "perch/error.hpp"
#include "perch/graph.hpp"
#include "perch/handler.hpp"
#include "perch/index_range.hpp"
#include "perch/join.hpp"
#include "perch/kernel.hpp"
#include "perch/launch_config.hpp"
#include "perch/launch_extent.hpp"
#include "perch/launch_options.hpp"
#include "perch/log.hpp"
#include "perch/reply_stream.hpp"
#include "perch/router.hpp"
#include "perch/server_call.hpp"
#include "perch/shared_layout.hpp"
#include "perch/sharing.hpp"
#include "perch/stream.hpp"
#include "perch/strided_span.hpp"
#include "perch/trace.hpp"

#if PERCH_COMPILING_KERNELS
#include "perch/device/atomic.hpp"
#include "perch/device/context.hpp"
#endif
