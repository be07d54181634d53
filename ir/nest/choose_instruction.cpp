#include "ir/nest/choose_instruction.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/bounds.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/plan/queries.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

Mma turn(Mma mma) {
  std::swap(mma.m, mma.n);
  std::swap(mma.a, mma.b);
  return mma;
}

/// Why an instruction that is `length` long along `side` cannot take `operand` from where it wants it, if it
/// cannot. Registers can be filled with anything.
std::string obstacle(const MatrixOperand& wanted, const Expr& operand, const Expr& side, int length,
                     const Expr& k, int depth) {
  if (wanted.is_in_registers()) return "";
  const std::optional<TileWindow> window = window_in_tile(operand, side, k);
  if (!window || !window->first_row.defined()) {
    return fmt::format("it reads plain windows of shared tiles, and {} is not one; use cache_shared",
                       to_string(operand));
  }
  const Buffer& tile = window->tile;
  if (tile->wanted.kind != LayoutChoice::Kind::automatic)
    return fmt::format("it dictates the layout of {}; leave that out", tile->name);
  if (window->transposed && !wanted.may_transpose) {
    return fmt::format("{} must run along the rows of {}; give cache_shared another order", k->var->name,
                       tile->name);
  }
  const int64_t width = panel_width(tile);
  const bool is_aligned = window->transposed ? is_multiple(window->first_column, width) && length % width == 0
                                             : is_multiple(window->first_column, depth);
  if (suits_tma_swizzle(tile) && is_aligned && is_multiple(window->first_row, 8)) return "";
  return fmt::format("{} is {}, and the part that is read must be whole groups of 8 rows by {} bytes",
                     tile->name, to_string(tile->shape),
                     std::max<int64_t>(window->transposed ? width * size_of(tile->dtype) : 0, 32));
}

/// The same for a whole Mma. It cannot be padded where nothing stands between a tile and the unit.
std::string obstacle(const Mma& mma, const MatrixInstruction& instruction) {
  if (instruction.a.is_in_registers() && instruction.b.is_in_registers()) return "";
  for (const auto& [side, unit] :
       {std::pair(mma.m, instruction.m), {mma.n, instruction.n}, {mma.k, instruction.k}}) {
    if (most_trips(side) % unit == 0) continue;
    return fmt::format("{} has {} iterations, and must have a multiple of {}", side->var->name,
                       most_trips(side), unit);
  }
  std::string reason;
  for (size_t n = 0; n < mma.a.size() && reason.empty(); ++n) {
    reason = obstacle(instruction.a, mma.a[n], mma.m, instruction.m, mma.k, instruction.k);
    if (reason.empty())
      reason = obstacle(instruction.b, mma.b[n], mma.n, instruction.n, mma.k, instruction.k);
  }
  return reason;
}

[[noreturn]] void refuse_type(const Mma& mma, const Machine& machine) {
  if (mma.a[0]->dtype() == f32 && has_instruction(machine, f32, Scope::wave)) {
    throw Refusal(
        fmt::format("the factors of {} are f32, which no matrix instruction of {} multiplies exactly; "
                    "cast them to f16 or bf16, or allow precision=\"tf32\" or \"split\"",
                    mma.accumulator->buffer->tensor, machine.name));
  }
  std::set<std::string_view> types;
  for (const MatrixInstruction& instruction : machine.matrix_instructions)
    types.insert(instruction.rounds_to_tf32() ? "tf32" : name_of(instruction.a.type));
  throw Refusal(
      fmt::format("tensorize of {} needs matrix instructions for {}, and there are {}",
                  mma.accumulator->buffer->tensor, name_of(mma.a[0]->dtype()),
                  types.empty() ? "none" : fmt::format("only those for {}", fmt::join(types, ", "))));
}

/// Whether an operand is another product's result, whose terms the instruction wants in other lanes.
bool needs_shuffles(const InstructionChoice& choice) {
  const auto is_in_lanes = [](const Expr& operand) {
    return std::ranges::any_of(loads_in(operand),
                               [](const Expr& read) { return is_distributed(read->buffer); });
  };
  const MatrixInstruction& instruction = *choice.instruction;
  return (is_in_lanes(choice.mma.a[0]) || is_in_lanes(choice.mma.b[0])) &&
         instruction.a.fragment.slot_digits[0].count > instruction.c.fragment.slot_digits[0].count;
}

/// Lower is better: operands that stay in shared memory, then less padding, then no shuffles, then fewer
/// instructions, then results that a thread can store as vectors.
auto cost_of(const InstructionChoice& choice, bool feeds_registers) {
  const MatrixInstruction& instruction = *choice.instruction;
  const int64_t count = choice.rows * choice.columns * choice.steps;
  const Fragment::Digit& run = instruction.c.fragment.slot_digits[0];
  const int step = choice.is_turned ? run.row : run.column;
  return std::tuple(instruction.a.is_in_registers(), count * instruction.m * instruction.n * instruction.k,
                    needs_shuffles(choice), count, feeds_registers ? step == 0 : step != 1, choice.is_turned);
}

}  // namespace

bool has_instruction(const Machine& machine, DType operand, Scope scope) {
  return std::ranges::any_of(machine.matrix_instructions, [&](const MatrixInstruction& instruction) {
    return instruction.a.type == operand && instruction.issuer == scope;
  });
}

bool takes_f32(const Machine& machine, Precision precision) {
  if (precision == Precision::exact)
    return std::ranges::any_of(machine.matrix_instructions, &MatrixShape::is_exact_f32);
  return has_instruction(machine, precision == Precision::split ? bf16 : f32, Scope::wave);
}

DType instruction_type(const Machine& machine, DType operand, Scope scope) {
  const bool is_known =
      has_instruction(machine, operand, scope) || has_instruction(machine, operand, Scope::wave);
  return is_float8(operand) && !is_known ? f16 : operand;
}

double cost_of_product(const Machine& machine, DType operand) {
  if (operand == f32 && takes_f32(machine, Precision::exact)) return machine.matrix_flops / machine.flops;
  // Where there are such instructions, they have twice the rate of ordinary arithmetic.
  return operand == f64 ? machine.matrix_flops / (2 * machine.f64_flops) : size_of(operand) / 2.0;
}

bool fits_warpgroups(const Mma& mma, const Machine& machine, DType operand) {
  Mma narrow = mma;
  bool needs_registers = false;
  for (Expr* value : {narrow.a.data(), narrow.b.data()}) {
    // The mask of a ragged reduction is applied to the tile itself.
    const bool is_cleared = (*value)->op == Op::Select && !uses_any((*value)->args[0], Exprs{mma.m, mma.n});
    const Expr read = is_cleared ? (*value)->args[1] : *value;
    if (read->op != Op::Load || is_distributed(read->buffer)) {
      needs_registers = true;
      continue;
    }
    BufferNode tile = *read->buffer;
    tile.dtype = operand;
    *value = load(make_buffer(std::move(tile)), {read->indices().begin(), read->indices().end()},
                  read->predicate());
  }
  return std::ranges::any_of(machine.matrix_instructions, [&](const MatrixInstruction& instruction) {
    return instruction.a.type == operand && instruction.issuer == Scope::warpgroup &&
           instruction.a.is_in_registers() == needs_registers &&
           (obstacle(narrow, instruction).empty() || obstacle(turn(narrow), instruction).empty());
  });
}

InstructionChoice choose_instruction(const Mma& mma, const Machine& machine, bool feeds_registers,
                                     const InstructionChoice* like) {
  const DType type = instruction_type(machine, mma.a[0]->dtype(), mma.scope);
  if (type != mma.a[0]->dtype()) {
    Mma widened = mma;
    for (Expr* operand : {widened.a.data(), widened.b.data()}) *operand = cast(type, *operand);
    return choose_instruction(widened, machine, feeds_registers, like);
  }
  const Scope scope = has_instruction(machine, type, mma.scope) ? mma.scope : Scope::wave;
  const Mma turned = turn(mma);
  std::optional<InstructionChoice> best;
  std::string first_mismatch;
  for (const MatrixInstruction& instruction : machine.matrix_instructions) {
    if (instruction.a.type != type || instruction.issuer != scope ||
        (instruction.rounds_to_tf32() && !mma.may_round))
      continue;
    for (const Mma* oriented : {&mma, &turned}) {
      if (const std::string reason = obstacle(*oriented, instruction); !reason.empty()) {
        if (first_mismatch.empty()) first_mismatch = reason;
        continue;
      }
      if (like != nullptr && (like->is_turned != (oriented == &turned) ||
                              like->instruction->m != instruction.m || like->instruction->n != instruction.n))
        continue;
      const int waves = scope == mma.scope ? 1 : waves_per_warpgroup;
      const auto count = [](const Expr& side, int64_t unit) { return ceil_div(most_trips(side), unit); };
      const InstructionChoice choice = {std::make_shared<MatrixInstruction>(instruction),
                                        *oriented,
                                        oriented == &turned,
                                        waves,
                                        count(oriented->m, int64_t{instruction.m} * waves),
                                        count(oriented->n, instruction.n),
                                        count(oriented->k, instruction.k)};
      if (!best || cost_of(choice, feeds_registers) < cost_of(*best, feeds_registers)) best = choice;
    }
  }
  if (best && scope == Scope::warpgroup && best->instruction->a.is_in_registers() &&
      window_in_tile(best->mma.a[0], best->mma.m, best->mma.k))
    best->why_in_registers = first_mismatch;
  if (best) return *best;
  if (first_mismatch.empty()) refuse_type(mma, machine);
  throw Refusal(
      fmt::format("tensorize of {} cannot use a warpgroup's instruction: {}. Waves take any shape and any "
                  "operands: bind warp instead",
                  mma.accumulator->buffer->tensor, first_mismatch));
}

}  // namespace lanewise::ir
