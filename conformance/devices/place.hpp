// For far.cpp: a place is a device, with a thread of its own.
#pragma once

#include <barrier>
#include <cstdlib>
#include <string>

#include "k2k_support.hpp"

namespace conformance {

// Runs `body` in a process that has several devices: those that the user has listed, or else three. On the
// reference the first two of those are peers. On a GPU they are one card.
inline void with_several_devices(const std::function<void()>& body) {
  in_own_process([&] {
    // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet.
    const char* const listed = std::getenv("PERCH_DEVICES");
    const std::string cards = listed != nullptr && *listed != 0 ? listed : "0";
    const std::string three = perch::backend_name() == "kokkos" ? "0,1,2" : cards + ',' + cards + ',' + cards;
    if (cards.find(',') == std::string::npos) setenv("PERCH_DEVICES", three.c_str(), 1);
    // NOLINTEND(concurrency-mt-unsafe)
    body();
  });
}

class Place {
 public:
  static constexpr const char* noun = "device";

  Place(int own, std::barrier<>& all) : index(own), count(perch::Device::count()), device(own), all_(all) {}
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() { all_.arrive_and_drop(); }

  template <class Message, class Reply = void>
  [[nodiscard]] perch::Address<Message, Reply> address(int place, std::string_view kernel) const {
    return router_.address<Message, Reply>({perch::Device(place), kernel});
  }
  template <class Message, class Reply = void>
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  perch::Address<Message, Reply> route(std::string_view from, int place, std::string_view to,
                                       const perch::Router::Pairs& pairs = {}) const {
    return router_.route<Message, Reply>(from, {perch::Device(place), to}, pairs);
  }
  void remove_route(std::string_view from, int place, std::string_view to) const {
    router_.remove_route(from, {perch::Device(place), to});
  }

  // Every place calls these.
  void meet() const { all_.arrive_and_wait(); }
  void settle(std::initializer_list<std::string_view> kernels) const {
    std::vector<perch::KernelName> everywhere;
    for (int place = 0; place < count; ++place) {
      for (const std::string_view kernel : kernels) everywhere.emplace_back(perch::Device(place), kernel);
    }
    meet();
    router_.wait_idle(everywhere, ample);
    meet();
  }

  const int index, count;
  const perch::Device device;

 private:
  perch::Router router_{device};
  std::barrier<>& all_;
};

inline void at_every_place(const std::function<void(const Place&)>& body) {
  with_several_devices([&] {
    std::barrier<> all(perch::Device::count());
    in_parallel(static_cast<unsigned>(perch::Device::count()),
                [&](unsigned index) { body(Place(static_cast<int>(index), all)); });
  });
}

}  // namespace conformance
