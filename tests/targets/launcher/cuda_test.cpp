// Contexts, and drivers and GPUs other than those that a kernel was built for.
#include "tests/support/matrix_examples.h"
#include "tests/targets/launcher/fixture.h"

namespace lanewise::testing {
namespace {

using stand_in::contexts;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

class Cuda : public WithStandIn {
 protected:
  Cuda() : WithStandIn(DeviceKind::cuda) {}

  /// As a green context is, or one of PyCUDA's.
  static stand_in::Context new_context() {
    static uint64_t last_id = 100;
    return {.id = ++last_id};
  }

  /// Loads the kernel, for packed arrays of these shapes.
  void prepare(const Kernel& kernel, const std::vector<Extents>& shapes) const {
    std::vector<CallArgument> arguments;
    for (size_t n = 0; n < shapes.size(); ++n)
      arguments.emplace_back(
          view(std::bit_cast<void*>((n + 1) << 32), kernel.arguments()[n].dtype, shapes[n], {kind_, 0}));
    kernel.prepare(arguments);
  }
};

TEST_F(Cuda, ADefaultStreamIsThatOfTheCurrentContext) {
  const Kernel kernel = build(reversing_chain(100, 2), "cuda");
  call(kernel);
  EXPECT_THAT(contexts(), ElementsAre());
  stand_in::Context green = new_context();
  contexts() = {&green};
  driver_.pools = 0;
  call(kernel);
  call(kernel);
  EXPECT_EQ(driver_.pools, 0) << "the device's pool serves all its contexts";
  call(kernel, {}, 1);
  EXPECT_THAT(contexts(), ElementsAre(&green));
  EXPECT_EQ(driver_.launches.at(0).context, stand_in::primary_context(0));
  EXPECT_EQ(driver_.launches.at(2).context, &green);
  EXPECT_EQ(driver_.launches.at(6).context, stand_in::primary_context(1));
  EXPECT_THAT(driver_.images, SizeIs(3));
}

TEST_F(Cuda, AnyOtherStreamRunsInItsOwnContext) {
  stand_in::Context green = new_context();
  stand_in::Stream stream = {&green};
  const Kernel kernel = build(add_constant(100), "cuda");
  call(kernel, Stream(&stream));
  EXPECT_EQ(driver_.launches.at(0).context, &green);
  expect_error<CallError>([&] { call(kernel, Stream(&stream), 1); },
                          {"a stream of cuda:1, got one of cuda:0"});
  EXPECT_THAT(contexts(), ElementsAre());
}

TEST_F(Cuda, KernelsAndArraysOutliveAContext) {
  const Kernel kernel = build(add_constant(100), "cuda");
  stand_in::Context green = new_context();
  {
    contexts() = {&green};
    const Array array({100}, f32, {kind_, 0});
    call(kernel);
    contexts().clear();
    green.is_destroyed = true;
  }
  green = new_context();  // at the same address
  contexts() = {&green};
  call(kernel);
  EXPECT_THAT(driver_.images, SizeIs(2));
}

Arguments softmax(int64_t rows, int64_t columns) {
  const Tensor x = placeholder({rows, columns}, f32, "X");
  const ReduceAxis k = reduce_axis(columns, "k");
  const Tensor top = compute({rows}, [&](const Expr& i) { return reduce_max(x(i, k), k); }, "top");
  const Tensor total = compute({rows}, [&](const Expr& i) { return sum(exp(x(i, k) - top(i)), k); }, "total");
  return {x, compute(
                 {rows, columns},
                 [&](const Expr& i, const Expr& j) { return exp(x(i, j) - top(i)) / total(i); }, "Y")};
}

TEST_F(Cuda, ALongSoftmaxTakesThePtxThatTheDriverLoads) {
  for (const auto& [driver, header] : {std::pair(11080, ".version 7.8\n.target sm_89"),
                                       {12000, ".version 8.0\n.target sm_90"},
                                       {12060, ".version 8.0\n.target sm_90"},
                                       {12070, ".version 8.6\n.target sm_90"}}) {
    in_new_process([&] {
      installed_.cuda_version = driver;
      prepare(build(softmax(256, 50257), "cuda"), {{256, 50257}, {256, 50257}});
      EXPECT_THAT(driver_.images, ElementsAre(HasSubstr(header)));
    });
  }
  EXPECT_THAT(build(softmax(256, 50257), "cuda:sm_90").source("asm"),
              AllOf(HasSubstr(".version 8.0"), HasSubstr("barrier.cluster.arrive.aligned"),
                    Not(HasSubstr("sync_restrict"))));
}

TEST_F(Cuda, AGpuTakesTheNewestMachineThatRunsOnIt) {
  for (const auto& [capability, driver, machine] : {std::tuple(86, 11020, "sm_86"),
                                                    {95, 13000, "sm_89"},
                                                    {103, 13000, "sm_103"},
                                                    {107, 13000, "sm_103"},
                                                    {110, 13000, "sm_110"},
                                                    {121, 12080, "sm_120"},
                                                    {130, 13000, "sm_121"}}) {
    in_new_process([&] {
      installed_.capability = capability;
      installed_.cuda_version = driver;
      const Kernel kernel = build(add_constant(100), best_target());
      call(kernel);
      EXPECT_EQ(kernel.machine().name, machine);
    });
  }
}

TEST_F(Cuda, SaysWhyAKernelForAnotherGpuDoesNotLoad) {
  in_new_process([&] {
    installed_.capability = 120;
    installed_.cuda_shared_bytes = 101376;
    const std::vector<Extents> shapes(3, {256, 256});
    const TemporaryDirectory directory;
    build(tensorized(matmul(256, 256, 256), {.rows = 64, .columns = 32, .depth = 128, .buffers = 3}),
          "cuda:sm_80")
        .save(directory.path / "kernel.lwk");
    expect_error<CallError>(
        [&] { prepare(load(directory.path / "kernel.lwk"), shapes); },
        {"kernel 'C', built for 'cuda:sm_80'", "bytes of shared memory, but Stand-in allows 101376",
         "build it for 'cuda:sm_120'"});
    const Schedule warpgroups = tensorized(matmul(256, 256, 256), {.axis = warpgroup, .rows = 64});
    expect_error<CallError>([&] { prepare(build(warpgroups, "cuda:sm_90"), shapes); },
                            {"sm_90a runs on no other kind of GPU"});
    expect_error<CallError>([&] { call(build(add_constant(100), "cuda:sm_121")); },
                            {"sm_121 runs on no earlier GPU"});
  });
}

TEST_F(Cuda, SaysWhichDriverAKernelNeeds) {
  in_new_process([&] {
    installed_.cuda_version = 11080;
    expect_error<CallError>([&] { call(build(add_constant(100), "cuda:sm_90")); },
                            {"PTX 8.0 needs a driver for CUDA 12.0, and this one is for 11.8"});
    expect_error<BuildError>([&] { build(sum_of_arrays(560), "cuda"); },
                             {"561 arrays", "4488 bytes of parameters", "allows 4096"});
    expect_error<CallError>(
        [&] { prepare(build(sum_of_arrays(560), "cuda:sm_80"), std::vector<Extents>(561, {4})); },
        {"4488 bytes of parameters", "the driver of Stand-in allows 4096"});
  });
}

}  // namespace
}  // namespace lanewise::testing
