#include "ir/interpreter/interpreter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/interpreter/threads.h"
#include "ir/support/error.h"
#include "ir/support/interrupt.h"
#include "ir/support/nested_loops.h"
#include "ir/verifier.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

using namespace interpreter;

/// An array argument.
struct ArrayShape {
  std::vector<int64_t> shape, strides;
  int64_t elements = 1;
  bool dense = true;

  [[nodiscard]] std::vector<int64_t> indices_of(int64_t element) const {
    std::vector<int64_t> indices(shape.size());
    for (size_t d = shape.size(); d-- > 0; element /= shape[d]) indices[d] = element % shape[d];
    return indices;
  }
  [[nodiscard]] int64_t offset_of(int64_t element) const {
    int64_t offset = 0;
    for (size_t d = shape.size(); d-- > 0; element /= shape[d]) offset += element % shape[d] * strides[d];
    return offset;
  }
};

void note_overlaps(const Launch& launch, const std::vector<Place*>& places) {
  for (Place* place : places) {
    for (const Place* other : places) {
      if (place->buffer->space == shared && other->buffer->space == shared &&
          overlap(launch, place->buffer, other->buffer))
        place->overlaps.emplace_back(
            other, launch.shared_offsets.at(place->buffer) - launch.shared_offsets.at(other->buffer));
    }
  }
}

class Interpreter {
 public:
  Interpreter(const Program& program, const Invocation& invocation)
      : program_(program), invocation_(invocation), arguments_(program.signature.arguments) {
    invariant(invocation.arguments.size() == arguments_.size() &&
                  invocation.sizes.size() == program.signature.sizes.size(),
              "an invocation of another signature");
    for (size_t n = 0; n < invocation.sizes.size(); ++n) {
      values_[program.signature.sizes[n]] = {invocation.sizes[n]};
    }
    arrays_.resize(arguments_.size());
    for (size_t n = 0; n < arguments_.size(); ++n) bind(n);
    for (size_t n = 0; n < arguments_.size(); ++n) {
      if (arguments_[n].role == Argument::Role::output) track(n);
    }
    for (const Buffer& buffer : program.workspace) allocate(buffer);
    for (const Launch& launch : program.launches) codes_.push_back(flatten(launch));
  }

  void run() {
    const auto to_standard_output = [](std::string_view line) { fmt::print("{}\n", line); };
    try {
      run_launches(invocation_.print ? invocation_.print : to_standard_output);
      if (!contested()) return check_outputs();
    } catch (const SimulationError&) {
      if (!contested()) throw;
    }
    // Some reads came before the writes that they race with. Only a second run can tell whether they matter.
    for (Storage& storage : storages_) std::ranges::fill(storage.history, Storage::History{});
    for (const auto& [address, byte] : overwritten_) *address = byte;
    run_launches([](std::string_view) {});
    check_outputs();
  }

 private:
  [[nodiscard]] int64_t value_of(const Expr& index) const {
    return evaluate(index, [&](const Expr& var) { return values_.at(var).bits; });
  }

  [[nodiscard]] bool contested() const {
    return std::ranges::any_of(storages_, [](const Storage& storage) { return !storage.contested.empty(); });
  }

  void bind(size_t position) {
    const Argument& argument = arguments_[position];
    const Binding& binding = program_.bindings[position];
    const ArgumentValue& given = invocation_.arguments[position];
    if (argument.role == Argument::Role::scalar) {
      values_[binding.scalar] = Value::of(given.scalar, argument.dtype);
      return;
    }
    ArrayShape& array = arrays_[position];
    for (const Expr& dimension : argument.shape) array.shape.push_back(value_of(dimension));
    array.strides.resize(array.shape.size());
    Storage& storage =
        storages_.emplace_back(Storage{.last = 0, .data = static_cast<std::byte*>(given.data)});
    for (size_t d = array.shape.size(); d-- > 0;) {
      const int64_t stride = array.strides[d] = given.strides.empty() ? array.elements : given.strides[d];
      array.dense = array.dense && (array.shape[d] == 1 || stride == array.elements);
      array.elements *= array.shape[d];
      (stride < 0 ? storage.first : storage.last) += stride * (array.shape[d] - 1);
      if (!binding.strides.empty()) values_[binding.strides[d]] = {stride};
    }
    if (array.elements == 0) storage = {};
    storage_of_[binding.buffer] = &storage;
    if (argument.role == Argument::Role::input) inputs_.insert(binding.buffer);
  }

  void track(size_t output) {
    const ArrayShape& array = arrays_[output];
    Storage& storage = *storage_of_.at(program_.bindings[output].buffer);
    storage.history.resize(array.elements);
    for (int64_t n = 0; n < array.elements && !array.dense; ++n) storage.cells[array.offset_of(n)] = n;

    const int input = arguments_[output].in_place_of;
    if (input < 0 || invocation_.arguments[input].data != storage.data) return;
    storage_of_[program_.bindings[input].buffer] = &storage;
    const int bytes = size_of(arguments_[output].dtype);
    for (int64_t n = 0; n < array.elements * bytes; ++n) {
      std::byte* address = storage.data + array.offset_of(n / bytes) * bytes + n % bytes;
      overwritten_.emplace_back(address, *address);
    }
  }

  void allocate(const Buffer& buffer) {
    const int64_t elements = std::max<int64_t>(value_of(buffer->shape[0]), 0);
    storage_of_[buffer] =
        &storages_.emplace_back(Storage{.last = elements - 1,
                                        .values = std::vector<Value>(elements),
                                        .history = std::vector<Storage::History>(elements)});
  }

  [[nodiscard]] std::vector<Value> parameters_of(const Launch& launch) const {
    std::vector<Value> parameters;
    for (const auto& [var, value] : launch.parameters) {
      parameters.push_back(is_index(value) ? Value{value_of(value)} : values_.at(value));
      const int64_t bits = parameters.back().bits;
      if (is_index(var) && launch.index_bits == 32 && bits != static_cast<int32_t>(bits)) {
        throw SimulationError(fmt::format("the index {} overflows 32 bits: it is {}\n  in {}", var->var->name,
                                          bits, launch.name));
      }
    }
    return parameters;
  }

  /// One run of the program.
  struct Run {
    std::function<void(std::string_view)> print;
    Memory memory;
    std::deque<Grid> grids;  // poison in the workspace may name an earlier launch
    std::vector<std::vector<Place*>> places;
  };

  void run_launches(const std::function<void(std::string_view)>& print) {
    Run run = {print};
    for (size_t n = 0; n < codes_.size(); ++n) {
      const Launch& launch = program_.launches[n];
      Grid& grid = run.grids.emplace_back(Grid{.launch = launch.name});
      std::ranges::copy(launch.block, grid.threads.begin());
      std::vector<Place*>& places = run.places.emplace_back();
      for (const Buffer& buffer : codes_[n].buffers) {
        if (buffer->space == Space::shared && !storage_of_.contains(buffer)) allocate(buffer);
        Storage* storage = buffer->space == Space::local ? nullptr : storage_of_.at(buffer);
        places.push_back(&run.memory.add_place({buffer, &grid, storage, inputs_.contains(buffer)}));
      }
      note_overlaps(launch, places);
    }
    run_nested(
        program_.loops, 0, codes_.size(), [&](size_t n) { run_launch(n, run); },
        [&](const LaunchLoop& loop, const std::function<void()>& body) {
          for (int64_t step = 0, steps = value_of(loop.steps); step < steps; ++step) {
            InterruptScope::check();
            values_[loop.step] = {step};
            body();
            for (const auto& [state, next] : loop.swaps) {
              std::swap(storage_of_.at(state)->values, storage_of_.at(next)->values);
              std::swap(storage_of_.at(state)->history, storage_of_.at(next)->history);
            }
          }
        });
  }

  void run_launch(size_t n, Run& run) {
    const Launch& launch = program_.launches[n];
    if (const int output = launch.only_copies; output >= 0) {
      Storage* storage = storage_of_.at(program_.bindings[output].buffer);
      if (storage == storage_of_.at(program_.bindings[arguments_[output].in_place_of].buffer))
        return static_cast<void>(
            std::ranges::fill(storage->history, Storage::History{.write_era = ~uint32_t{0}}));
    }
    Grid& grid = run.grids[n];
    for (int64_t step = 0, steps = value_of(launch.steps); step < steps; ++step) {
      values_[launch.step] = {step};
      std::ranges::transform(launch.grid, grid.blocks.begin(), [&](const Expr& e) { return value_of(e); });
      if (std::ranges::min(grid.blocks) <= 0) continue;
      const std::vector<Value> parameters = parameters_of(launch);
      run_threads({launch, codes_[n], grid, run.places[n], parameters, invocation_.wave_size, run.print},
                  run.memory);
    }
  }

  void check_outputs() const {
    for (size_t n = 0; n < arguments_.size(); ++n) {
      if (arguments_[n].role != Argument::Role::output) continue;
      const auto& history = storage_of_.at(program_.bindings[n].buffer)->history;
      const auto missed = std::ranges::find(history, 0, &Storage::History::write_era);
      if (missed == history.end()) continue;
      throw SimulationError(
          fmt::format("the output {}[{}] is never written ({} of its {} elements are not)",
                      arguments_[n].name, fmt::join(arrays_[n].indices_of(missed - history.begin()), ", "),
                      std::ranges::count(history, 0, &Storage::History::write_era), history.size()));
    }
  }

  const Program& program_;
  const Invocation& invocation_;
  const std::vector<Argument>& arguments_;
  std::unordered_map<Expr, Value> values_;  // sizes, strides, scalars and steps
  std::vector<ArrayShape> arrays_;
  std::deque<Storage> storages_;
  std::unordered_map<Buffer, Storage*> storage_of_;
  std::unordered_set<Buffer> inputs_;
  std::vector<std::pair<std::byte*, std::byte>> overwritten_;  // in-place inputs, as they were
  std::vector<Code> codes_;
};

}  // namespace

void interpret(const Program& program, const Invocation& invocation) {
  verify(program);
  Interpreter(program, invocation).run();
}

}  // namespace lanewise::ir
