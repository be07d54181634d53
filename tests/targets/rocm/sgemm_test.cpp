#include <gtest/gtest.h>

#include <lanewise/lanewise.h>

#include <regex>
#include <sstream>

#include "benchmarks/sgemm_schedule.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"

// There is no AMD GPU to time, so the SGEMM is judged by its machine code.
namespace lanewise::testing {
namespace {

/// The instructions of the first loop, by LLVM's comments on the blocks.
class MainLoop {
 public:
  explicit MainLoop(const std::string& assembly) {
    std::istringstream lines(assembly);
    bool inside = false;
    std::smatch header;
    std::regex_search(assembly, header, std::regex(R"(\.L(BB\w+):.*\n?.*This Inner Loop Header)"));
    const std::string member = "Header=" + header.str(1) + " ";
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(".LBB") || line.starts_with("; %bb."))
        inside = line.starts_with(".L" + header.str(1) + ":");
      inside |= line.find(member) != std::string::npos;
      const bool is_instruction = line.size() > 1 && line[0] == '\t' && std::isalpha(line[1]) != 0;
      if (inside && is_instruction) instructions_.push_back(line.substr(1));
    }
  }

  [[nodiscard]] int64_t count(std::string_view prefix = "") const {
    return std::ranges::count_if(instructions_,
                                 [&](const std::string& line) { return line.starts_with(prefix); });
  }
  [[nodiscard]] const std::vector<std::string>& instructions() const { return instructions_; }

 private:
  std::vector<std::string> instructions_;
};

/// The schedule in docs/rocm.md.
Schedule amd_sgemm(int64_t size, int64_t tile_depth = amd_tiling.depth) {
  SgemmTiling tiling = amd_tiling;
  tiling.depth = tile_depth;
  return sgemm_schedule(size, size, size, tiling);
}

Kernel sgemm_for(const std::string& processor) { return build(amd_sgemm(4096), "rocm:" + processor); }

TEST(RocmSgemm, IsRightWithTails) {
  for (const int64_t tile_depth : {8, 16}) {
    Runners runners = {"simulate:rocm:gfx900", "host:gfx1100"};
    if (!devices(DeviceKind::rocm).empty()) runners.emplace_back("rocm");
    expect_correct(amd_sgemm(tile_depth == 8 ? 45 : 132, tile_depth), {.runners = runners});
  }
}

TEST(RocmSgemm, TakingTilesInPairsKeepsTheAnswer) {
  EXPECT_THAT(build(amd_sgemm(128), "rocm:gfx900").source("ir"), ::testing::HasSubstr("in range(7)"));
  expect_correct(amd_sgemm(128), {.runners = {"simulate:rocm:gfx900", "host:gfx900"}});
}

TEST(RocmSgemm, OnGfx900TwoWavesFitAndTheLoopIsMostlyFmas) {
  const Kernel kernel = sgemm_for("gfx900");
  EXPECT_LE(kernel.resources()[0].registers.value(), 128);
  const MainLoop loop(kernel.source("asm"));
  EXPECT_EQ(loop.count("v_fma_f32"), 1024) << "two tiles a trip";
  EXPECT_EQ(loop.count("v_"), 1024);
  EXPECT_GE(100 * loop.count("v_fma_f32"), 90 * loop.count());
  EXPECT_EQ(loop.count("global_load_dwordx4"), 4);
  EXPECT_EQ(loop.count("global_") + loop.count("buffer_") + loop.count("flat_"), 4);
  EXPECT_EQ(loop.count("ds_read_b128"), 64);
  EXPECT_EQ(loop.count("ds_read"), 64);
  EXPECT_EQ(loop.count("ds_write_b128"), 2);
  EXPECT_EQ(loop.count("s_barrier"), 2);
}

TEST(RocmSgemm, TheAutomaticScheduleAlsoSuitsGfx900) {
  const Kernel kernel = build(amd_sgemm(4096).unscheduled(), "rocm:gfx900");
  EXPECT_LE(kernel.resources()[0].registers.value(), 128);
  EXPECT_EQ(kernel.resources()[0].spill_bytes, 0);
  const MainLoop loop(kernel.source("asm"));
  EXPECT_GE(loop.count("v_fma_f32"), 512);
  EXPECT_GE(100 * loop.count("v_fma_f32"), 85 * loop.count());
}

TEST(RocmSgemm, ADeeperTileKeepsWideReadsWithoutConflicts) {
  const Kernel kernel = build(amd_sgemm(4096, 16), "rocm:gfx900");
  const MainLoop loop(kernel.source("asm"));
  EXPECT_EQ(loop.count("ds_read_b128"), 64);
  EXPECT_GE(100 * loop.count("v_fma_f32"), 89 * loop.count());
  for (const AccessReport& access : kernel.report().accesses) EXPECT_LE(access.bank_ways, 1) << access.buffer;
}

TEST(RocmSgemm, GlobalAccessesTakeAScalarBase) {
  const MainLoop loop(sgemm_for("gfx900").source("asm"));
  EXPECT_THAT(
      loop.instructions(),
      ::testing::Contains(::testing::ContainsRegex(R"(global_load_dwordx4 v\[.*\], v[0-9]+, s\[)")).Times(4));
}

TEST(RocmSgemm, OnGfx942TheFmasArePacked) {
  const MainLoop loop(sgemm_for("gfx942").source("asm"));
  EXPECT_EQ(loop.count("v_pk_fma_f32"), 512);
  EXPECT_EQ(loop.count("v_fma"), 0);
}

TEST(RocmSgemm, OnGfx1100TheFmasIssueInPairs) {
  const MainLoop loop(sgemm_for("gfx1100").source("asm"));
  const auto pairs = std::ranges::count_if(loop.instructions(), [](const std::string& line) {
    return line.starts_with("v_dual_fmac_f32") && line.find(":: v_dual_fmac_f32") != std::string::npos;
  });
  EXPECT_GE(pairs, 250) << "of 256";
}

TEST(RocmSgemm, OnEveryProcessorItHasNoScratchAndNoBankConflict) {
  for (const std::string& target : target_names()) {
    if (!target.starts_with("rocm:")) continue;
    SCOPED_TRACE(target);
    const Kernel kernel = build(amd_sgemm(4096), target);
    expect_mentions(kernel.source("asm"), {".max_flat_workgroup_size: 256", ".private_segment_fixed_size: 0",
                                           ".vgpr_spill_count: 0", ".sgpr_spill_count: 0"});
    for (const AccessReport& access : kernel.report().accesses) {
      if (access.space == shared) {
        EXPECT_EQ(access.bank_ways, 1) << access.buffer;
      }
    }
  }
}

}  // namespace
}  // namespace lanewise::testing
