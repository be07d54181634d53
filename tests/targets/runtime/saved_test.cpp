#include "targets/runtime/saved.h"
#include "targets/runtime/container.h"
#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

/// reversing_chain(n, 2) for "opencl:generic".
std::filesystem::path format_1() { return LANEWISE_FORMAT_1 "/kernels/reversed_twice.opencl-generic.lwk"; }

using Saved = OnEachTarget;
LANEWISE_ON_EACH_TARGET(Saved);

TEST_P(Saved, KeepsItsVariantsAndItsChecks) {
  const TemporaryDirectory directory;
  const Kernel built = build(reversing_chain(size_var("n"), 3), GetParam());
  write_file(directory.path / "chain.lwk", "an older file");
  built.save(directory.path / "chain.lwk");
  load(directory.path / "chain.lwk").save(directory.path / "again.lwk");
  EXPECT_THAT(directory.files(), SizeIs(2));
  EXPECT_EQ(read_file(directory.path / "again.lwk"), read_file(directory.path / "chain.lwk"));

  const Kernel kernel = load(directory.path / "chain.lwk");
  EXPECT_EQ(kernel.target(), built.target());
  EXPECT_EQ(kernel.source("ir"), built.source("ir"));
  const Array x = upload(counting(6)), y({3}, f32, device_);
  kernel(x.view().slice(0, 0, 3), y);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(5, 4, 3));
  kernel(x.view().slice(0, 1, 3, 2), y);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(8, 6, 4));
  expect_error<CallError>([&] { kernel(x, y); }, {"argument 'stage2'", "[n] = [6]", "got [3]"});
  expect_error<Error>([&] { (void)kernel.program(); }, {"loaded from a file"});
}

TEST(SavedFile, OfTheFirstFormatStillRuns) {
  const Kernel kernel = load(format_1());
  EXPECT_EQ(kernel.target(), "opencl:generic");
  if (devices(DeviceKind::opencl).empty()) GTEST_SKIP() << "it needs an OpenCL device to run";
  const Device device = kernel.default_device();
  const Array x(view(counting(6)), device), y({3}, f32, device);
  kernel(x.view().slice(0, 0, 3), y);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(2, 3, 4));
  kernel(x.view().slice(0, 5, 3, -2), y);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(7, 5, 3));
}

class BadFile : public ::testing::Test {
 protected:
  void expect_refusal(const std::string& bytes, std::initializer_list<std::string> phrases) {
    write_file(path_, bytes);
    expect_error<Error>([&] { load(path_); }, phrases);
  }
  [[nodiscard]] std::string patched(size_t at, const std::string& bytes) const {
    return std::string(good_).replace(at, bytes.size(), bytes);
  }

  TemporaryDirectory directory_;
  std::filesystem::path path_ = directory_.path / "bad.lwk";
  std::string good_ = read_file(format_1());
};

TEST_F(BadFile, MissingOrForeign) {
  expect_error<Error>([&] { load(path_); }, {"cannot load", "bad.lwk", "No such file"});
  expect_error<Error>([&] { load(directory_.path); }, {"not a regular file"});
  expect_refusal("import lanewise", {"not a saved Lanewise kernel"});
}

TEST_F(BadFile, Truncated) {
  for (const size_t length :
       {size_t{0}, size_t{5}, size_t{31}, size_t{32}, good_.size() / 2, good_.size() - 1}) {
    expect_refusal(good_.substr(0, length), {"truncated"});
  }
  expect_refusal(patched(16, std::string(8, '\xff')), {"truncated", "18446744073709551615"});
}

TEST_F(BadFile, Newer) {
  expect_refusal(patched(8, "\x07"), {"format 7", "newer Lanewise", "up to format 2"});
}

TEST_F(BadFile, Damaged) {
  expect_refusal(good_ + "x", {"damaged"});
  for (size_t at = 24; at < good_.size(); at += 61) {
    expect_refusal(patched(at, {static_cast<char>(good_[at] ^ 1)}), {"damaged", "checksum"});
  }
}

TEST_F(BadFile, WrongBehindAGoodChecksum) {
  for (const std::string& manifest :
       {std::string("{}"), std::string("[1"), std::string(100000, '[') + std::string(100000, ']')}) {
    write_file(path_, runtime::join_sections(std::array{manifest}));
    expect_error<Error>([&] { load(path_); }, {"damaged", "manifest"});
  }
  write_file(path_, runtime::join_sections(std::array{runtime::split_sections(good_, "the fixture")[0]}));
  expect_error<Error>([&] { load(path_); }, {"damaged", "section is missing"});

  using Damage = void (*)(runtime::SavedKernel&);
  for (const Damage damage : std::initializer_list<Damage>{
           [](auto& k) { k.header.contract.arguments[0].rank = 1 << 30; },
           [](auto& k) { k.header.contract.arguments[0].dtype = DType{200}; },
           [](auto& k) { k.header.contract.sizes[0].dimension = 9; },
           [](auto& k) { k.variants[0].launches[0].buffers[0] = -1; },
           [](auto& k) {
             k.variants[0].launches[0].grid[0].steps = {{runtime::Formula::Op::input, 1 << 20}};
           },
           [](auto& k) { k.variants[0].workspace[0].last = 0; },
           [](auto& k) { k.variants[0].compiled.launches.clear(); }}) {
    runtime::SavedKernel kernel = runtime::decode_kernel(good_, "the fixture");
    damage(kernel);
    write_file(path_, runtime::encode_kernel(kernel));
    expect_error<Error>([&] { load(path_); }, {"damaged", "do not fit together"});
  }
}

TEST_F(BadFile, PlaceToSave) {
  const Kernel kernel = load(format_1());
  expect_error<Error>([&] { kernel.save(path_ / "kernel.lwk"); }, {"cannot save", "No such file"});
  expect_error<Error>([&] { kernel.save(directory_.path); }, {"cannot save", "not a regular file"});
  EXPECT_THAT(directory_.files(), SizeIs(0));
}

}  // namespace
}  // namespace lanewise::testing
