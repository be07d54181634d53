// Devices and drivers that are missing, or cannot be used.
#include "tests/targets/launcher/fixture.h"

namespace lanewise::testing {
namespace {

class BestTarget : public ::testing::WithParamInterface<DeviceKind>, public WithStandIn {
 protected:
  BestTarget() : WithStandIn(GetParam()) {}
};

TEST_P(BestTarget, FindsADriverThatArrivesLater) {
  in_new_process([&] {
    install(DeviceKind::host, "");
    EXPECT_EQ(best_target(), "host");
    install(kind_, STAND_IN_NAME);
    EXPECT_EQ(best_target(), target_);
  });
}

TEST_P(BestTarget, IsTheHostWhereADriverHasNoDevice) {
  in_new_process([&] {
    installed_.start_error = 100;
    EXPECT_EQ(best_target(), "host");
  });
}

TEST_P(BestTarget, TellsOfADriverThatDoesNotStart) {
  in_new_process([&] {
    installed_.start_error = 999;
    expect_error<BuildError>(
        best_target, {"a GPU that Lanewise cannot use", target_ + ": the driver could not start", "(999)"});
  });
}

TEST_P(BestTarget, TellsOfAGpuThatItCannotCompileFor) {
  in_new_process([&] {
    installed_.capability = 61;
    installed_.processor = "gfx803";
    expect_error<BuildError>(best_target,
                             {kind_ == DeviceKind::cuda ? "Stand-in (sm_61)" : "Stand-in (gfx803",
                              "not one of the architectures", "name the target 'host'"});
  });
}

INSTANTIATE_TEST_SUITE_P(On, BestTarget, ::testing::Values(DeviceKind::cuda, DeviceKind::rocm),
                         [](const auto& kind) { return std::string(name_of(kind.param)); });

}  // namespace
}  // namespace lanewise::testing
