// Tests the choice of peer memory against stand-ins for the runtime's calls, so it needs no GPU. The linker
// gives the library these in place of the real ones.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include "core/driver.hpp"

namespace {

namespace driver = perch::detail::driver;

struct Peers {
  int can_access = 1;
  int has_atomics = 1;
  cudaError_t enabling = cudaSuccess;
} peers;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses these names.
extern "C" {
cudaError_t __wrap_cudaDeviceCanAccessPeer(int* can_access, int /*device*/, int /*peer*/) {
  *can_access = peers.can_access;
  return cudaSuccess;
}
cudaError_t __wrap_cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute, int /*device*/,
                                             int /*peer*/) {
  *value = attribute == cudaDevP2PAttrNativeAtomicSupported ? peers.has_atomics : 1;
  return cudaSuccess;
}
cudaError_t __wrap_cudaDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) { return peers.enabling; }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

// The header that declares this needs the backend's own include path and compiler.
namespace perch::detail::driver {
bool try_enable_peer(int peer);
}

namespace {

TEST(Peers, NeedAccessAndNativeAtomics) {
  for (const int can_access : {0, 1}) {
    for (const int has_atomics : {0, 1}) {
      peers = {can_access, has_atomics};
      EXPECT_EQ(driver::has_peer_access(0, 1), can_access + has_atomics == 2);
    }
  }
}

TEST(Peers, TooManyAreNotAnError) {
  peers = {};
  EXPECT_TRUE(driver::try_enable_peer(1));
  peers.enabling = cudaErrorPeerAccessAlreadyEnabled;
  EXPECT_TRUE(driver::try_enable_peer(1));
  peers.enabling = cudaErrorTooManyPeers;
  EXPECT_FALSE(driver::try_enable_peer(1));
  peers.enabling = cudaErrorInvalidDevice;
  EXPECT_THROW(static_cast<void>(driver::try_enable_peer(1)), perch::Error);
}

}  // namespace
