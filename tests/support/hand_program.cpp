#include "tests/support/hand_program.h"

#include <algorithm>

namespace lanewise::testing {

ir::Launch empty_launch(const ir::Expr& thread, const ir::Expr& block) {
  return {.name = "by_hand",
          .block = {static_cast<int>(*ir::as_integer(thread->var->extent)), 1, 1},
          .grid = {block->var->extent, 1, 1},
          .block_ids = {block, ir::loop_variable("block_y", 1), ir::loop_variable("block_z", 1)},
          .thread_ids = {thread, ir::loop_variable("thread_y", 1), ir::loop_variable("thread_z", 1)},
          .step = ir::loop_variable("step", 1),
          .body = ir::block({})};
}

HandProgram::HandProgram(int threads, int blocks)
    : thread(ir::loop_variable("thread", threads)), block(ir::loop_variable("block", blocks)) {
  program.signature.name = "by_hand";
  program.condition = ir::boolean(true);
  program.launches = {empty_launch(thread, block)};
}

ir::Buffer HandProgram::tile(const std::string& name, Space space, DType type, int64_t count) {
  return ir::make_buffer({.name = name, .dtype = type, .shape = {count}, .space = space});
}

ir::Buffer HandProgram::argument(const std::string& name, ir::Argument::Role role, DType type,
                                 int64_t count) {
  ir::Buffer buffer = launch().buffers.emplace_back(tile(name, Space::global, type, count));
  program.signature.arguments.push_back({name, role, type, {count}});
  program.bindings.push_back({buffer});
  arrays.emplace_back(type, Extents{count});
  return buffer;
}

ir::Buffer HandProgram::input(const std::string& name, DType type, const Elements& elements) {
  ir::Buffer buffer = argument(name, ir::Argument::Role::input, type, std::ssize(elements));
  arrays.back().assign(elements);
  return buffer;
}

ir::Buffer HandProgram::counting(const std::string& name, DType type, int64_t count) {
  Elements elements;
  for (int64_t n = 0; n < count; ++n) elements.push_back(ir::convert({n}, i64, type));
  return input(name, type, elements);
}

ir::Buffer HandProgram::output(const std::string& name, DType type, int64_t count) {
  return argument(name, ir::Argument::Role::output, type, count);
}

void HandProgram::add(ir::StmtVariant statement) {
  launch().body = ir::block({launch().body, ir::make(std::move(statement))});
}

std::vector<std::string> HandProgram::interpret(int wave_size) {
  std::vector<std::string> lines;
  ir::Invocation invocation = {.wave_size = wave_size,
                               .print = [&](std::string_view line) { lines.emplace_back(line); }};
  for (GuardedArray& array : arrays)
    invocation.arguments.push_back({array.bytes().data() + array.view().byte_offset});
  ir::interpret(program, invocation);
  return lines;
}

std::vector<double> HandProgram::numbers(const ir::Buffer& buffer) const {
  const auto position =
      std::ranges::find(program.bindings, buffer, &ir::Binding::buffer) - program.bindings.begin();
  std::vector<double> result;
  for (const ir::Scalar element : arrays.at(position).elements())
    result.push_back(ir::convert(element, buffer->dtype, f64).real);
  return result;
}

}  // namespace lanewise::testing
