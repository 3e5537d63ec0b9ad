// A wave's loads return in order on AMD GPUs, even those that go straight to shared memory. So this backend
// has no copy that the wave's later loads do not wait for.
#pragma once

#include "perch/detail/kernel/no_async_copy.hpp"
