// Runs the examples and tools from a shell, as a user would. The working directory must be the one that holds
// them.
#include <gtest/gtest.h>
#include <png.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "shell.hpp"

namespace {

std::string bytes_of(const std::vector<float>& samples) {
  return {reinterpret_cast<const char*>(samples.data()), samples.size() * sizeof(float)};
}

std::vector<float> noise(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> samples(count);
  for (float& sample : samples) sample = static_cast<float>(random() % 2001) / 1000 - 1;
  return samples;
}

std::string fir(const std::vector<float>& taps) {
  std::string command = "./perch-example-fir --taps ";
  for (const float tap : taps) command += std::to_string(tap) + ',';
  command.pop_back();
  return command;
}

void expect_filtered(const std::string& output, const std::vector<float>& taps,
                     const std::vector<float>& in) {
  ASSERT_EQ(output.size(), in.size() * sizeof(float));
  for (std::size_t n = 0; n < in.size(); ++n) {
    double expected = 0;
    for (std::size_t k = 0; k < taps.size() && k <= n; ++k) expected += double{taps[k]} * double{in[n - k]};
    float got = 0;
    std::memcpy(&got, &output[n * sizeof got], sizeof got);
    ASSERT_NEAR(got, expected, 1e-6 * static_cast<double>(taps.size()))
        << "sample " << n << ", " << taps.size() << " taps";
  }
}

TEST(Fir, MatchesTheDefinition) {
  for (const auto& [tap_count, sample_count] :
       {std::pair<unsigned, unsigned>{1, 0}, {3, 1}, {64, 50'001}, {4096, 9000}}) {
    const std::vector<float> taps = noise(tap_count, 1);
    const std::vector<float> in = noise(sample_count, 2);
    const Outcome outcome = run(fir(taps), bytes_of(in));
    EXPECT_EQ(outcome.code, 0) << outcome.err;
    expect_filtered(outcome.out, taps, in);
  }
}

TEST(Fir, TakesSamplesThatArriveInPieces) {
  const std::vector<float> taps{-0.5F, 0.25F, 1};
  const std::vector<float> in = noise(2000, 3);
  expect_filtered(run("dd bs=7 status=none | " + fir(taps), bytes_of(in)).out, taps, in);
}

TEST(Fir, WritesOutputWhileThePipeIsStillOpen) {
  // The writer sends one sample and a half, and the rest only once it has read the first output sample.
  const Outcome outcome = run(R"(mkfifo "$T/back"; exec 3>&1
      { dd bs=6 count=1 status=none; dd bs=4 count=1 status=none <&4 >&3; cat; exec >&-; cat <&4 >&3; } 4<"$T/back" |
      timeout 60 ./perch-example-fir --taps 2,1 >"$T/back")",
                              bytes_of({1, 10}));
  EXPECT_EQ(outcome.out, bytes_of({2, 21})) << outcome.err;
}

TEST(Fir, ReportsATruncatedSampleAfterAllWholeOnes) {
  const Outcome outcome = run("./perch-example-fir --taps ' 0.5, 5e-1 '", bytes_of({2, 4}) + "xyz");
  EXPECT_EQ(outcome.code, 1);
  EXPECT_EQ(outcome.out, bytes_of({1, 3}));
  EXPECT_EQ(outcome.err, "the input ends inside a sample, after 3 of its 4 bytes\n");
}

TEST(Fir, ReportsBadArguments) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"./perch-example-fir", "--taps is required"},
      {"./perch-example-fir --taps 1,,2", "tap 2 is ''"},
      {"./perch-example-fir --taps 1,2,", "tap 3 is ''"},
      {"./perch-example-fir --taps '1;2'", "tap 1 is '1;2'"},
      {"./perch-example-fir --taps 1,nan", "tap 2 is 'nan'"},
      {"./perch-example-fir --taps 1e99", "tap 1 is '1e99'"},
      {fir(noise(4097, 4)), "4097 taps, but at most 4096"},
      {"./perch-example-fir --taps 1 1<&0", "writing the output"}};
  for (const auto& [command, words] : cases) expect_complaint(command, words, bytes_of({1}));
  EXPECT_NE(run("./perch-example-fir --help").out.find("--taps"), std::string::npos);
}

// The program checks each length against the CPU, and the ceiling's ids against the exact launch's.
std::string selected(const std::string& arguments) {
  const Outcome outcome = run("./perch-example-select " + arguments);
  EXPECT_EQ(outcome.code, 0) << arguments << ": " << outcome.err;
  return outcome.out;
}

TEST(Select, BelowOnePoolThereIsOnlyTheTail) {
  EXPECT_EQ(selected("--tokens 6,3,0 --ceiling 100"),
            "tokens 6: the ids match the CPU's, exact and under the ceiling\n"
            "  row 0, position 5: 6 ids [0 1 2 3 4 5]\n"
            "tokens 3: the ids match the CPU's, exact and under the ceiling\n"
            "  row 0, position 2: 3 ids [0 1 2]\n"
            "tokens 0: the ids match the CPU's, exact and under the ceiling\n"
            "  row 0, position -1: 0 ids []\n");
  EXPECT_NE(selected("--tokens 2 --ceiling 2").find("2 ids [0 1]"), std::string::npos);
}

TEST(Select, TakesEverythingUpToTheBudgetAndNoMore) {
  const std::string out = selected("--tokens 2047,2048,2051,2052,2055 --ceiling 3000");
  for (const char* words :
       {"2046: 2047 ids", "2047: 2048 ids", "2050: 2051 ids", "2051: 2048 ids", "2054: 2051 ids"})
    EXPECT_NE(out.find(words), std::string::npos) << out;
}

TEST(Select, BreaksTiesByPoolIndex) {
  EXPECT_NE(selected("--tokens 17000 --period 4").find("2048 ids [0 1 2 3 4 5 6 7 ...]"), std::string::npos);
  selected("--tokens 4000 --period 28 --ceiling 4000 --seed 5");
}

TEST(Select, ServesSeveralRowsAndTilesUnderOneCeiling) {
  selected("--tokens 19001,900 --ceiling 40000 --rows 3");
}

TEST(Select, ReportsBadArguments) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "--tokens is required"},
      {"--tokens 9 --ceiling 8", "is 9, but --ceiling is 8"},
      {"--tokens -1", "-1"},
      {"--tokens many", "many"},
      {"--tokens 9,,3", "--tokens: '' is not a whole number"},
      {"--tokens 9 --seed ''", "--seed: '' is not"},
      {"--tokens 9 --rows 0", "--rows"}};
  for (const auto& [arguments, words] : cases) expect_complaint("./perch-example-select " + arguments, words);
}

TEST(Pipeline, RepliesFromItsLastStage) {
  EXPECT_EQ(run("./perch-example-pipeline").out,
            "swing 1: mean energy 4\nswing 2: mean energy 10\nswing 3: mean energy 18.6667\n");
}

// The program checks every cell, against the closed form or a run on the CPU.
TEST(Wave, MatchesInAnyTiling) {
  for (const char* arguments :
       {"--size 1 --steps 5", "--size 21 --steps 0", "--size 23 --steps 61 --tiles 2",
        "--size 9 --steps 30 --tiles 1", "--size 14 --steps 25 --tiles 2 --drop 6,7 --drop 13,0"}) {
    const Outcome outcome = run(std::string("./perch-example-wave ") + arguments);
    EXPECT_EQ(outcome.code, 0) << arguments << ": " << outcome.err;
    EXPECT_NE(outcome.out.find(": within "), std::string::npos);
  }
}

TEST(Wave, SavesItsImage) {
  const std::string picture =
      run(R"(./perch-example-wave --size 3 --steps 0 --drop 2,1 --image "$T/p.png" >&2 && cat "$T/p.png")")
          .out;
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  ASSERT_NE(png_image_begin_read_from_memory(&image, picture.data(), picture.size()), 0);
  std::vector<png_byte> pixels(PNG_IMAGE_SIZE(image));
  ASSERT_NE(png_image_finish_read(&image, nullptr, pixels.data(), 0, nullptr), 0);
  // The image is white, except for a red pixel at the impulse.
  std::vector<png_byte> expected(27, 255);
  expected[16] = expected[17] = 0;
  EXPECT_EQ(pixels, expected);
}

TEST(Wave, RemovesNothingIfItsImageCannotBeWritten) {
  // The limit on a file's size makes the write fail, and leaves the pipe alone.
  const std::string output =
      run(R"(trap '' XFSZ; (ulimit -f 0; ./perch-example-wave --size 8 --steps 1 --image "$T/p") 2>&1 | cat; ls "$T/p")")
          .out;
  EXPECT_NE(output.find("could not be written"), std::string::npos) << output;
  EXPECT_TRUE(output.ends_with("/p\n")) << output;
}

TEST(Wave, ReportsBadArguments) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--size 8", "--steps is required"},
      {"--size 0 --steps 1", "--size"},
      {"--size 2 --steps 1 --tiles 3", "size is 2"},
      {"--size 161 --steps 1 --tiles 1", "to 160"},
      {"--size 4096 --steps 1", "the size is 4096, but must be from "},
      {"--size 4096 --steps 1 --tiles 64", "cannot hold 4096 tile(s) with a side of 64 cells"},
      {"--size 8 --steps ''", "--steps: '' is not a whole number"},
      {"--size 8 --steps 1 --drop 3,,4,5", "--drop: '' is not"},
      {"--size 8 --steps 1 --drop 3,4,5", "--drop: each cell needs two numbers"},
      {"--size 8 --steps 1 --drop 8,0", "--drop is 8,0"},
      {"--size 8 --steps 1 --drop 3", "--drop"},
      {"--size 8 --steps 1 --image $T", "could not be written"}};
  for (const auto& [arguments, words] : cases) expect_complaint("./perch-example-wave " + arguments, words);
}

TEST(Lstm, AgreesWithTheCpuInEitherShape) {
  for (const char* arguments : {"--requests 20", "--requests 20 --seed 7 --no-cluster"}) {
    const Outcome outcome = run(std::string("./perch-example-lstm ") + arguments);
    EXPECT_EQ(outcome.code, 0) << arguments << ": " << outcome.err;
    EXPECT_NE(outcome.out.find("p99.9 "), std::string::npos);
    const std::size_t at = outcome.out.find("largest difference ");
    ASSERT_NE(at, std::string::npos);
    EXPECT_LT(std::stod(outcome.out.substr(at + 19)), 1e-5);
  }
}

TEST(Lstm, ReportsBadArguments) {
  expect_complaint("./perch-example-lstm --requests 0", "--requests");
  expect_complaint("./perch-example-lstm --seed x", "--seed");
  expect_complaint("./perch-example-lstm --seed ''", "--seed: '' is not a whole number");
}

TEST(Serve, EndsEveryRequestAndAgreesWithTheCpu) {
  const Outcome outcome = run("./perch-example-serve --requests 21 --in-flight 20");
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  std::istringstream lines(outcome.out);
  int ended = 0;
  for (const std::string_view way : {"completed", "cancelled", "late"}) {
    std::string name;
    int count = 0;
    lines >> name >> count;
    EXPECT_EQ(name, way);
    ended += count;
  }
  EXPECT_EQ(ended, 21);
  EXPECT_NE(outcome.out.find("between tokens: p50 "), std::string::npos);
}

TEST(Serve, WritesATraceWithAnArrowToEachStep) {
  const Outcome outcome = run("./perch-example-serve --requests 2 --trace $T/trace >&2 && cat $T/trace");
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_NE(outcome.err.find("handlers take: p50 "), std::string::npos);
  const auto events = nlohmann::json::parse(outcome.out).at("traceEvents");
  const auto count = [&](const char* field, const char* value) {
    return std::count_if(events.begin(), events.end(),
                         [&](const auto& event) { return event.at(field) == value; });
  };
  EXPECT_GE(count("name", "serve::Step"), 4);
  EXPECT_EQ(count("ph", "s"), count("name", "serve::Step"));
  EXPECT_EQ(count("ph", "f"), count("name", "serve::Step"));
}

TEST(Serve, ReportsBadArguments) {
  expect_complaint("./perch-example-serve --requests 0", "--requests");
  expect_complaint("./perch-example-serve --in-flight 129", "--in-flight");
  expect_complaint("./perch-example-serve --trace $T", "could not be written");
}

TEST(Uts, CountsTheSmallTreeUnderEveryStrategy) {
  for (const char* strategy :
       {"Static", "RoundRobin", "Priority", "WorkStealing", "work_sharing", "hybrid"}) {
    EXPECT_EQ(run(std::string("./perch-example-uts --tree small --strategy ") + strategy).out,
              "nodes 14529\nleaves 12190\ndepth 63\n")
        << strategy;
  }
}

TEST(Uts, TakesAnyBinomialTree) {
  EXPECT_EQ(run("./perch-example-uts --binomial 500,0.166,6,77").out,
            "nodes 14529\nleaves 12190\ndepth 63\n");
  EXPECT_EQ(run("./perch-example-uts --binomial 0,0.5,2,1").out, "nodes 1\nleaves 1\ndepth 0\n");
  EXPECT_EQ(run("./perch-example-uts --binomial 70,1,0,1").out, "nodes 71\nleaves 70\ndepth 1\n");
  EXPECT_EQ(run("./perch-example-uts --binomial 010,0,0,1").out, "nodes 11\nleaves 10\ndepth 1\n");
}

TEST(Uts, ReportsBadArguments) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "--tree"},
      {"--tree T9", "T9"},
      {"--tree small --binomial 1,0,1,1", "--binomial"},
      {"--binomial 1,1.5,1,1", "1.5"},
      {"--binomial 10,nan,4,1", "--binomial Q: 'nan' is not a number from 0 to 1"},
      {"--binomial 10,,4,1", "--binomial Q: '' is not"},
      {"--binomial 1,1,1,1", "for ever"},
      {"--binomial 1,0.5", "--binomial"},
      {"--binomial 1,0.5,1,1,1", "--binomial has 5 field(s)"},
      {"--tree small --pool -1", "--pool: '-1' is not a whole number"},
      {"--tree small --strategy greedy", "greedy"},
      // This tree has no end.
      {"--binomial 5,1,3,1 --pool 100", "pool_capacity of 100"}};
  for (const auto& [arguments, words] : cases) expect_complaint("./perch-example-uts " + arguments, words);
}

// The program itself compares every distance with Dijkstra's.
TEST(Sssp, FindsTheShortestPaths) {
  EXPECT_EQ(run("./perch-example-sssp --side 1").out, "reached 1\nitems 1\n");
  for (const char* arguments :
       {"--side 40", "--side 33 --max-weight 1 --seed 5", "--side 20 --max-weight 65535"}) {
    const Outcome outcome = run(std::string("./perch-example-sssp ") + arguments);
    EXPECT_EQ(outcome.code, 0) << arguments;
    EXPECT_TRUE(outcome.out.starts_with("reached ")) << arguments;
  }
}

TEST(Sssp, ReportsBadArguments) {
  expect_complaint("./perch-example-sssp", "--side");
  expect_complaint("./perch-example-sssp --side 0", "--side: '0' is not a whole number from 1 to 8192");
  expect_complaint("./perch-example-sssp --side 4 --max-weight 0", "--max-weight: '0' is not");
}

TEST(Hello, KeepsARunningSum) { EXPECT_EQ(run("./perch-example-hello").out, "+ 2 = 2\n+ 3 = 5\n+ 4 = 9\n"); }

TEST(Latency, ChecksItsReplies) {
  const Outcome outcome = run("./perch-example-latency");
  EXPECT_EQ(outcome.code, 0);
  EXPECT_NE(outcome.out.find("call(10000) = 333383335000"), std::string::npos);
}

TEST(Info, TheTableAndTheJsonAgree) {
  const auto report = nlohmann::json::parse(run("./perch-info --json").out);
  const std::string table = run("./perch-info").out;
  EXPECT_EQ(report.at("format_version"), 1);
  EXPECT_TRUE(table.starts_with("backend " + report.at("backend").get<std::string>()));
  const nlohmann::json& device = report.at("devices").at(0);
  EXPECT_EQ(device.at("limits").at("max_threads_per_block"), 1024);
  EXPECT_NE(table.find(device.at("info").at("name").get<std::string>()), std::string::npos);
  for (const char* section : {"info", "capabilities", "limits"}) {
    for (const auto& row : device.at(section).items()) EXPECT_NE(table.find(row.key()), std::string::npos);
  }
}

}  // namespace
