#include "targets/build/cache.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "targets/build/cache_key.h"
#include "targets/build/cached_variants.h"
#include "targets/runtime/digest.h"
#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::SizeIs;

runtime::CacheEntry with_image(std::string image) {
  return {.variant = {.compiled = {.image = std::move(image)}}};
}

class Cache : public ::testing::Test {
 protected:
  void SetUp() override {
    setenv("LANEWISE_CACHE_DIR", directory_.path.c_str(), 1);
    setenv("LANEWISE_CACHE", "on", 1);
  }
  void TearDown() override {
    setenv("LANEWISE_CACHE", "off", 1);
    unsetenv("LANEWISE_CACHE_MB");
  }

  /// Storing an entry again gives it another.
  static ino_t inode(const fs::path& path) {
    struct stat status{};
    stat(path.c_str(), &status);
    return status.st_ino;
  }

  static void expect_working_kernel() {
    Floats y(8);
    build(add_constant(8), "host")(counting(8), y);
    EXPECT_EQ(y, counting(8, 1));
  }

  /// Runs `work(n)` in `count` processes at once, and returns how many of them it gave true in.
  static int in_processes(int count, const std::function<bool(int)>& work) {
    std::vector<pid_t> children;
    for (int n = 0; n < count; ++n) {
      if (children.emplace_back(fork()) == 0) _exit(work(n) ? 0 : 1);
    }
    return static_cast<int>(std::ranges::count_if(children, [](pid_t child) {
      int status = -1;
      return waitpid(child, &status, 0) == child && status == 0;
    }));
  }

  TemporaryDirectory directory_;
};

TEST_F(Cache, HitsWhatAnotherProcessWithAnotherHistoryBuilt) {
  ASSERT_EQ(
      in_processes(1,
                   [](int) {
                     const Kernel unrelated = build(matrix_sum(), "opencl:generic");
                     return !build(reversing_chain(size_var("n"), 2), "cuda:sm_90").source("asm").empty();
                   }),
      1);
  ASSERT_THAT(directory_.files(), SizeIs(1));
  const ino_t stored = inode(directory_.files()[0]);
  EXPECT_THAT(build(reversing_chain(size_var("n"), 2), "cuda:sm_90").source("asm"),
              ::testing::HasSubstr(".target sm_90"));
  ASSERT_THAT(directory_.files(), SizeIs(1));
  EXPECT_EQ(inode(directory_.files()[0]), stored);
}

TEST_F(Cache, MissesForEachChange) {
  build(add_constant(8), "rocm:gfx90a");
  build(add_constant(8, std::nextafter(1.0F, 2.0F)), "rocm:gfx90a");
  build(add_constant(8, 1, 8), "rocm:gfx90a");
  build(add_constant(8, 1, 4, true), "rocm:gfx90a");
  build(add_constant(8), "rocm:gfx90a:xnack-");
  build(add_constant(8), "rocm:gfx900");
  build(add_constant(8), "rocm:gfx900", {.precision = Precision::tf32});
  EXPECT_THAT(directory_.files(), SizeIs(7));

  const targets::Target usual = targets::find_target("rocm:gfx900");
  const auto key = [](const targets::Target& target) {
    return targets::cache_key(add_constant(8), nullptr, target, Precision::exact);
  };
  targets::Target newer = usual, smaller = usual;
  newer.rocm.code_object_version = 5;
  smaller.machine.processors /= 2;
  EXPECT_NE(key(newer), key(usual));
  EXPECT_NE(key(smaller), key(usual));
}

TEST_F(Cache, AHitNeitherSchedulesNorLowers) {
  const targets::DiskCache cache(directory_.path, uint64_t{1} << 20);
  cache.store(runtime::digest("key 0"), {.packed = {true}, .variant = {.compiled = {.image = "code"}}});
  cache.store(runtime::digest("key for 4 0"), {});
  int made = 0;
  const auto source = targets::cached_variants(cache, "key", [&] { return ++made, nullptr; });
  EXPECT_EQ(source->compile(0).compiled.image, "code");
  EXPECT_EQ(source->specialise({4}), nullptr);
  EXPECT_EQ(made, 0);
}

TEST_F(Cache, RepairsADamagedEntry) {
  expect_working_kernel();
  const fs::path entry = directory_.files().at(0);
  const std::string good = read_file(entry);
  for (const std::string& bad :
       {good.substr(0, good.size() / 2), std::string(), std::string(good).replace(200, 4, "oops")}) {
    write_file(entry, bad);
    expect_working_kernel();
    EXPECT_EQ(read_file(entry), good);
  }
  expect_working_kernel();
}

TEST_F(Cache, FollowsTheEnvironment) {
  setenv("LANEWISE_CACHE", "0", 1);
  expect_working_kernel();
  EXPECT_THAT(directory_.files(), SizeIs(0));
  setenv("LANEWISE_CACHE", "maybe", 1);
  expect_error<BuildError>(expect_working_kernel, {"LANEWISE_CACHE must be", "'maybe'"});
  setenv("LANEWISE_CACHE", "1", 1);
  setenv("LANEWISE_CACHE_MB", "1G", 1);
  expect_error<BuildError>(expect_working_kernel, {"LANEWISE_CACHE_MB must be", "'1G'"});
}

TEST_F(Cache, CostsOnlyTimeWhereItCannotWrite) {
  write_file(directory_.path / "file", "");
  setenv("LANEWISE_CACHE_DIR", (directory_.path / "file" / "cache").c_str(), 1);
  expect_working_kernel();
}

TEST_F(Cache, DropsTheLeastRecentlyUsedAndNothingElse) {
  const targets::DiskCache cache(directory_.path, uint64_t{16} * 3500);
  std::string made;
  const auto use = [&](char name) {
    if (!cache.find({'0', name})) {
      made += name;
      cache.store({'0', name}, with_image(std::string(800, name)));
    }
    for (const fs::path& file : directory_.files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(1));
  };
  use('a');
  write_file(directory_.path / "0" / "notes.txt", std::string(9000, 'x'));
  for (const char name : std::string("bcadacb")) use(name);
  EXPECT_EQ(made, "abcdb");
  EXPECT_THAT(directory_.files(), SizeIs(4));
}

TEST_F(Cache, IsSharedByManyProcesses) {
  const targets::DiskCache cache(directory_.path, uint64_t{16} * 50'000);
  EXPECT_EQ(in_processes(6,
                         [&](int id) {
                           for (int round = 0; round < 100; ++round) {
                             const char name = static_cast<char>('a' + (round * (id + 1)) % 11);
                             const std::string image(10'000, name);
                             const auto found = cache.find({'0', name});
                             if (!found) cache.store({'0', name}, with_image(image));
                             if (found && found->variant.compiled.image != image) return false;
                           }
                           return true;
                         }),
            6);
  EXPECT_LE(directory_.files().size(), 4);
}

}  // namespace
}  // namespace lanewise::testing
