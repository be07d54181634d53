#include "tests/support/hand_launch.h"

#include <algorithm>

#include "targets/build/target.h"
#include "targets/runtime/driver.h"
#include "targets/runtime/variant.h"
#include "tests/support/correct.h"
#include "tests/support/hand_program.h"

namespace lanewise::testing {

HandLaunch::HandLaunch(int threads, int blocks)
    : thread(ir::loop_variable("thread", threads)), block(ir::loop_variable("block", blocks)) {
  launch = empty_launch(thread, block);
}

ir::Buffer HandLaunch::tile(Space space, DType type, int64_t count) {
  return HandProgram::tile("buffer", space, type, count);
}

ir::Buffer HandLaunch::global(DType type, int64_t count) {
  arrays_.emplace_back(count * size_of(type), std::byte{0xcd});
  return launch.buffers.emplace_back(tile(Space::global, type, count));
}

ir::Buffer HandLaunch::global(DType type, std::span<const ir::Scalar> values) {
  ir::Buffer buffer = global(type, std::ssize(values));
  for (size_t n = 0; n < values.size(); ++n)
    ir::write_scalar(type, values[n], &arrays_.back()[n * size_of(type)]);
  return buffer;
}

ir::Scalar HandLaunch::at(const ir::Buffer& buffer, int64_t index) const {
  const auto& bytes = arrays_.at(std::ranges::find(launch.buffers, buffer) - launch.buffers.begin());
  return ir::read_scalar(buffer->dtype, &bytes.at(index * size_of(buffer->dtype)));
}

ir::Program HandLaunch::program() const {
  ir::Program result{.launches = {launch}};
  result.launches[0].body = ir::block(body_);
  return result;
}

targets::Compiled HandLaunch::compile(const std::string& target) const {
  return targets::compile(program(), targets::find_target(target));
}

void HandLaunch::run(const std::string& target) {
  const runtime::Variant variant{
      .launches = {{.name = launch.name, .buffers = std::vector<int>(arrays_.size()), .block = launch.block}},
      .compiled = compile(target)};
  runtime::Driver& driver = runtime::driver_for(current_device(targets::find_target(target).kind));
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> pointers, arguments;
  for (const auto& array : arrays_) {
    pointers.push_back(memory.emplace_back(driver.allocate(std::ssize(array))).get());
    driver.copy_in(pointers.back(), array.data(), std::ssize(array), nullptr);
  }
  for (void*& pointer : pointers) arguments.push_back(static_cast<void*>(&pointer));
  const auto module = driver.load(variant, nullptr);
  module->launch(0, {launch.grid[0]->value.integer, 1, 1}, arguments.data(), nullptr);
  driver.synchronize(nullptr);
  for (size_t n = 0; n < arrays_.size(); ++n)
    driver.copy_out(arrays_[n].data(), pointers[n], std::ssize(arrays_[n]), nullptr);
}

std::vector<std::string> runnable_llvm_targets() {
  Runners targets = compiled_targets();
  std::erase(targets, "opencl");
  return targets;
}

int count_lines(std::string_view text, std::string_view word) {
  int count = 0;
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, text.find('\n', at)))
    ++count;
  return count;
}

}  // namespace lanewise::testing
