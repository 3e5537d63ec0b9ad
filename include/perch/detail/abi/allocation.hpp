// Owns a block of zeroed memory from the driver.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "perch/memory.hpp"

namespace perch {
class Device;
}

namespace perch::detail {

class Runtime;

class Allocation {
 public:
  static constexpr std::size_t alignment = 128;

  Allocation() = default;
  Allocation(Runtime& runtime, MemoryKind kind, std::size_t count, std::size_t element_bytes);
  Allocation(const Device& device, MemoryKind kind, std::size_t count, std::size_t element_bytes);
  Allocation(Allocation&& other) noexcept { swap(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    Allocation(std::move(other)).swap(*this);
    return *this;
  }
  ~Allocation();

  // Allocates device memory that the kernels of a device with peer access can write too. If the writer can
  // have no more peers, this is coherent host memory instead.
  [[nodiscard]] static Allocation for_peer(Runtime& runtime, const Runtime& writer, std::size_t bytes);

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  void swap(Allocation& other) noexcept {
    std::swap(runtime_, other.runtime_);
    std::swap(kind_, other.kind_);
    std::swap(bytes_, other.bytes_);
  }

  Runtime* runtime_ = nullptr;
  MemoryKind kind_ = MemoryKind::Device;
  std::span<std::byte> bytes_;
};

}  // namespace perch::detail
