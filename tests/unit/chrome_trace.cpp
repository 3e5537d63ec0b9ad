// Tests the export of a trace as JSON.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <perch/chrome_trace.hpp>
#include <perch/error.hpp>
#include <sstream>

namespace {

// The second kernel handles a hop that the first sent 1 µs into its handler, and then leaves.
perch::Trace trace_of_a_hop() {
  const auto at = [](int microseconds) {
    return perch::Trace::Time(std::chrono::microseconds(microseconds));
  };
  return {{{"a \"b\"\\\n</script>\xff", 3}, {"2"}},
          {{0, 0, 0, "int", true, false, at(100), at(101), at(104)},
           {1, 2, 0, "float", false, true, at(102), at(105), at(106), 0}},
          {{1, 2, at(107), at(109), perch::GapReason::Idle}}};
}

TEST(ChromeTrace, KeepsNamesAsTextAndDrawsEachHop) {
  std::stringstream text;
  perch::write_chrome_trace(trace_of_a_hop(), text);
  const nlohmann::json events = nlohmann::json::parse(text).at("traceEvents");
  const auto first = [&](const char* field, const nlohmann::json& value) {
    for (const nlohmann::json& event : events) {
      if (event.at(field) == value) return event;
    }
    return nlohmann::json::object();
  };
  EXPECT_EQ(first("name", "process_name").at("args").at("name"), "a \"b\"\\\n</script>\xef\xbf\xbd");
  EXPECT_EQ(first("pid", 2).at("args").at("name"), "2");
  EXPECT_EQ(first("name", "process_labels").at("args").at("labels"), "3 records dropped");
  EXPECT_EQ(first("name", "Idle").at("dur"), 2);
  EXPECT_EQ(first("name", "float").at("args").at("waited_us"), 3);
  EXPECT_EQ(first("ph", "s").at("ts"), 2);
  EXPECT_EQ(first("ph", "s").at("tid"), first("name", "int").at("tid"));
  EXPECT_EQ(first("ph", "f").at("ts"), 5);
  EXPECT_EQ(first("ph", "f").at("tid"), first("name", "float").at("tid"));
  EXPECT_EQ(first("ph", "f").at("id"), first("ph", "s").at("id"));
}

TEST(ChromeTrace, RefusesAnIndexOutOfRangeAndWritesNothing) {
  perch::Trace trace = trace_of_a_hop();
  trace.messages[1].cause = 2;
  std::stringstream text;
  EXPECT_THROW(perch::write_chrome_trace(trace, text), perch::Error);
  EXPECT_EQ(text.str(), "");
  perch::write_chrome_trace({}, text);
  EXPECT_EQ(nlohmann::json::parse(text).at("traceEvents").size(), 0U);
}

}  // namespace
