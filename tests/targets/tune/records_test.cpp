#include <future>

#include "targets/tune/fingerprint.h"
#include "tests/targets/tune/fixtures.h"

namespace lanewise::testing {
namespace {

class Records : public ::testing::Test {
 protected:
  /// Tunes over `threads`, where more of them are faster.
  TuneResult record(const std::vector<int64_t>& threads, int64_t size = 1000, double budget = 60) {
    const auto seconds = [](int count, bool /*is_final*/) { return 1.0 / count; };
    return tune(
        increments(threads, size_var("n")), "cuda:sm_90",
        quiet(
            {.sizes = {{"n", size}}, .budget = budget, .records = path_, .remote = pretend_bench(seconds)}));
  }
  /// The block size of the recorded schedule, or 0.
  int64_t recorded(const Sizes& sizes = {}, std::string_view target = "cuda:sm_90") {
    const std::optional<Schedule> schedule = recorded_schedule(computes_, target, path_, sizes);
    return schedule ? schedule->trace().steps[0].numbers[1] : 0;
  }

  Schedule computes_ = add_constant(size_var("n"), 1, 4, true).unscheduled();
  TemporaryDirectory folder_;
  std::filesystem::path path_ = folder_.path / "tuned.jsonl";
};

TEST_F(Records, BuildUsesTheFastestRunForTheTarget) {
  const TuneResult result = record({32, 128});
  record({64});
  EXPECT_EQ(recorded(), 128);
  EXPECT_EQ(build(computes_, "cuda:sm_90", path_).source(), result.kernel.source());
  EXPECT_EQ(recorded({}, "cuda:sm_80"), 0);
  EXPECT_EQ(build(computes_, "cuda:sm_80", path_).source(), build(computes_, "cuda:sm_80").source());
  expect_error<ScheduleError>([&] { build(result.schedule, "cuda:sm_90", path_); }, {"has steps already"});
}

TEST_F(Records, TheFinalOverridesALuckyTime) {
  const auto seconds = [](int threads, bool is_final) {
    return threads == 64 && !is_final ? 0.95 : 1 + threads * 1e-4;
  };
  tune(increments({32, 64}, size_var("n")), "cuda:sm_90",
       quiet({.sizes = {{"n", 9}}, .records = path_, .remote = pretend_bench(seconds)}));
  EXPECT_EQ(recorded(), 32);
}

TEST_F(Records, TheFinalOverridesAnEqualTime) {
  const auto seconds = [](int threads, bool is_final) { return (threads == 64) != is_final ? 1 : 1.05; };
  tune(increments({32, 64}, size_var("n")), "cuda:sm_90",
       quiet({.sizes = {{"n", 9}}, .records = path_, .remote = pretend_bench(seconds)}));
  EXPECT_EQ(recorded(), 32);
}

TEST_F(Records, TakesTheNearestSizesOrElseTheLargest) {
  record({256}, 100);
  record({64}, 1'000'000);
  EXPECT_EQ(recorded(), 64);
  EXPECT_EQ(recorded({{"n", 2000}}), 256);
  expect_error<CallError>([&] { recorded({{"m", 1}}); }, {"no size named 'm'"});
}

TEST_F(Records, ALaterRunGoesOnFromTheWinner) {
  record({32, 64, 96, 128, 512});
  EXPECT_EQ(record({32, 64, 96, 128, 512}).trials.at(1).settings.at("threads"), 512);
}

TEST_F(Records, HoldTheBestSoFarWhenTuningDies) {
  const auto die = [](const Trial& trial) {
    if (trial.settings.at("threads") == 128) throw std::runtime_error("a crash");
  };
  const TuneOptions options = {.sizes = {{"n", 9}},
                               .records = path_,
                               .on_trial = die,
                               .remote = pretend_bench([](int count, bool) { return 1.0 / count; })};
  expect_error<std::runtime_error>(
      [&] { tune(increments({32, 64, 128}, size_var("n")), "cuda:sm_90", quiet(options)); }, {"a crash"});
  EXPECT_EQ(recorded(), 64);
}

TEST_F(Records, SurviveALineTornAnywhere) {
  record({32});
  const std::string first = read_file(path_);
  record({64});
  const std::string both = read_file(path_);
  for (size_t length = first.size(); length < both.size() - 1; length += 7) {
    write_file(path_, both.substr(0, length) + std::string(length % 3, '\0'));
    ASSERT_EQ(recorded(), 32) << length;
  }
  record({128});
  EXPECT_EQ(recorded(), 128);
}

TEST_F(Records, TakeWritersAtTheSameTime) {
  std::vector<std::future<void>> writers;
  for (int n = 1; n <= 6; ++n)
    writers.push_back(std::async(std::launch::async, [this, n] { record({32, 32 + n}, n); }));
  for (std::future<void>& writer : writers) writer.get();
  for (int n = 1; n <= 6; ++n) EXPECT_EQ(recorded({{"n", n}}), 32 + n);
}

TEST_F(Records, PassOverATraceThatIsNowRefused) {
  record({64});
  std::string text = read_file(path_);
  write_file(path_, text.replace(text.find("thread_x"), 8, "thread_q"));
  record({32});
  EXPECT_EQ(recorded(), 32);
}

TEST_F(Records, RefuseOtherFilesAndLeaveThemAlone) {
  expect_error<Error>([&] { recorded(); }, {"tuned.jsonl", "No such file"});
  const auto refuses = [&](const std::string& text, std::initializer_list<std::string> phrases) {
    write_file(path_, text);
    expect_error<Error>([&] { recorded(); }, phrases);
    expect_error<Error>([&] { record({32}); }, phrases);
    EXPECT_EQ(read_file(path_), text);
  };
  refuses("\nmy notes\n", {"tuned.jsonl", "line 2 is not a Lanewise record"});
  refuses(R"({"format":"lanewise record","version":2})", {"line 1 has format 2", "upgrade"});
  refuses(R"({"format":"lanewise record","version":1})", {"line 1 is damaged", "kernel"});
  refuses(R"({"format":"lanewise record"})"
          "\r"
          R"({"format":"lanewise record"})",
          {"line 1 is not", "one line of JSON"});
  refuses(std::string(100'000, '['), {"line 1 is nested more deeply"});
  refuses(std::string(17 << 20, ' '), {"line 1 is longer than any record"});
  path_ = folder_.path;
  expect_error<Error>([&] { recorded(); }, {"not a regular file"});
  path_ /= "missing/tuned.jsonl";
  expect_error<Error>([&] { record({32}); }, {"cannot write the records", "No such file"});
}

Arguments product(const std::string& name = "C", DType type = f32, int64_t rows = 256,
                  bool transposed = false, double scale = 2) {
  const Tensor a = placeholder({rows, 256}, type, name + "a"), b = placeholder({256, 256}, type, name + "b");
  const ReduceAxis k = reduce_axis(256, name + "k");
  const auto element = [&](const Expr& i, const Expr& j) {
    return scale * sum(a(i, k) * (transposed ? b(j, k) : b(k, j)), k);
  };
  return {a, b, compute({rows, 256}, element, name)};
}

TEST(Fingerprint, FollowsStructureAndNotNames) {
  const auto of = [](const Arguments& arguments) { return targets::fingerprint(Schedule(arguments)); };
  EXPECT_EQ(of(product("other")), of(product()));
  EXPECT_EQ(targets::fingerprint(auto_schedule(product(), "host")), of(product()));
  Arguments swapped = product();
  std::swap(swapped[0], swapped[1]);
  const std::set<std::string> distinct = {of(product()),
                                          of(product("C", f16)),
                                          of(product("C", f32, 128)),
                                          of(product("C", f32, 256, true)),
                                          of(product("C", f32, 256, false, 3)),
                                          of(swapped)};
  EXPECT_EQ(distinct.size(), 6);
}

}  // namespace
}  // namespace lanewise::testing
