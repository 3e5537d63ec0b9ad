// On the reference backend device code is ordinary C++, so the marks are empty and any file can hold kernels.
#pragma once

#define PERCH_COMPILING_KERNELS 1
/// A function that runs on the device.
#define PERCH_DEVICE
/// A function that runs on both the host and the device.
#define PERCH_HOST_DEVICE
// Perch's own: the next loop is seldom run, and not worth unrolling.
#define PERCH_DETAIL_ROLLED
