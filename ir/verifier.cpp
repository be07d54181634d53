#include "ir/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <set>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/wide_block.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

constexpr int widest_access = 16;
constexpr int most_threads = wide_block::cluster_size * wide_block::longest_block;
constexpr Type condition_type = {bool_}, index_type = {DType::index};

bool is_identifier(const std::string& name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name,
                             [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); });
}

/// Whether a lane-wise `op` is defined on operands of `type`.
bool takes(Op op, DType type) {
  if (op == Op::Select || op == Op::Cast || op == Op::Bitcast) return true;
  if (is_storage_float(type)) return false;
  if (is_comparison(op) || op == Op::Min || op == Op::Max) return true;
  if (op == Op::And || op == Op::Or || op == Op::Xor || op == Op::Not) return !is_float(type);
  if (op == Op::Mod || op == Op::Shl || op == Op::Shr || op == Op::Popcount || op == Op::Clz)
    return is_integer(type);
  if ((op >= Op::Add && op <= Op::Div) || op == Op::Pow || op == Op::Neg || op == Op::Abs)
    return type != bool_;
  return is_float(type);
}

class LaunchVerifier {
 public:
  LaunchVerifier(const Launch& launch, const ExprSet& host_values, const std::unordered_set<Buffer>& writable)
      : launch_(launch), host_values_(host_values), writable_(writable) {}

  void run() {
    require(is_identifier(launch_.name), "its name is not an identifier");
    require(launch_.index_bits == 32 || launch_.index_bits == 64, "index_bits is neither 32 nor 64");
    require(std::ranges::min(launch_.block) >= 1 && launch_.threads() <= most_threads, "a bad block size");
    require(launch_.body != nullptr, "it has no body");
    for (const Expr& extent : launch_.grid) on_host(extent);
    on_host(launch_.steps);
    for (const auto& [var, value] : launch_.parameters) {
      on_host(value);
      require(var->type == value->type && var->type.lanes == 1 && (is_index(value) || value->op == Op::Var),
              "a parameter is neither an index nor a scalar argument", value);
      define(var);
    }
    for (const auto& ids : {launch_.block_ids, launch_.thread_ids}) {
      for (const Expr& id : ids) {
        if (id.defined()) define(id);
      }
    }
    in_scope(launch_.body);
  }

 private:
  void require(bool holds, std::string_view rule, const Expr& e = {}) const {
    if (holds) return;
    std::string message = fmt::format("invalid IR in launch {}: {}", launch_.name, rule);
    if (e.defined()) message += ": " + to_string(e);
    if (statement_) {
      const std::string text = to_string(statement_);
      message += "\n  at " + text.substr(0, text.find('\n'));
    }
    internal_error(message);
  }

  void on_host(const Expr& e) const {
    require(e.defined() && !e->reads_memory, "a grid, a step count or a parameter is missing, or loads");
    for (const Expr& var : free_variables(e)) {
      require(host_values_.contains(var) || var == launch_.step, "the host has no value for a variable", var);
    }
  }

  void define(const Expr& var) {
    require(var.defined() && var->op == Op::Var, "what is defined is not a variable", var);
    require(valid_.insert(var).second, "a variable is defined again while in scope", var);
    in_order_.push_back(var);
  }

  void check_place(const Buffer& buffer, std::span<const Expr> indices, const Expr& predicate, Type type) {
    const auto named = [&](bool holds, std::string_view rule) {
      if (!holds) require(false, fmt::format("{} {} {}", name_of(buffer->space), buffer->name, rule));
    };
    named(buffer->shape.size() == 1 && indices.size() == 1, "does not have one dimension");
    named(!is_distributed(buffer), "is still distributed");
    named(type.dtype == buffer->dtype, "is accessed as another type");
    check(indices[0], index_type);
    check(predicate, condition_type);
    const auto size = as_integer(buffer->shape[0]), index = as_integer(indices[0]);
    if (buffer->space == Space::global) {
      named(std::ranges::count(launch_.buffers, buffer) == 1, "is not among the launch's buffers");
    } else {
      named(size && *size > 0, "has no constant, positive size");
    }
    if (buffer->space == Space::local) {
      named(index.has_value(), "has an index that is not constant");
      named(*index >= 0 && *index + type.lanes <= *size, "is accessed out of bounds");
    } else {
      named(type.bytes() <= widest_access, "is accessed more than 16 bytes at a time");
    }
  }

  void check_write(const Buffer& buffer, const Exprs& indices, const Expr& predicate, const Expr& value) {
    check(value);
    check_place(buffer, indices, predicate, value->type);
    require(buffer->space != Space::global || writable_.contains(buffer), "an input is written");
  }

  void check_lanewise(const Expr& e) const {
    const Type operand = e->args.back()->type;
    require(takes(e->op, operand.dtype), "an operation on a type that lacks it", e);
    const size_t arity = is_binary(e->op) ? 2 : e->op == Op::Fma || e->op == Op::Select ? 3 : 1;
    require(e->args.size() == arity && operand.lanes == e->type.lanes, "the wrong operands", e);
    for (size_t n = 0; n < arity; ++n) {
      const Type wanted = e->op == Op::Select && n == 0 ? Type{bool_, operand.lanes} : operand;
      require(e->args[n]->type == wanted, "operands of different types", e);
    }
    if (e->op == Op::Cast) {
      require((!is_storage_float(operand.dtype) || e->dtype() == f32) &&
                  (!is_storage_float(e->dtype()) || operand.dtype == f32),
              "storage floats meet only f32", e);
    } else if (e->op != Op::Bitcast) {
      require(e->dtype() == (is_comparison(e->op) ? bool_ : operand.dtype), "a result of the wrong type", e);
    }
  }

  void check(const Expr& e) {
    require(e.defined(), "an expression is missing");
    if (valid_.contains(e)) return;
    require(e->op != Op::Var, "a variable is not in scope", e);
    require(e->op <= Op::Extract, "an operation that lowering must remove", e);
    const auto lanes = static_cast<unsigned>(e->type.lanes);
    require(std::has_single_bit(lanes) && lanes <= 16, "a vector does not have 2, 4, 8 or 16 lanes", e);
    require(lanes == 1 || !is_index(e), "a vector of indices", e);
    for (const Expr& arg : e->args) check(arg);
    if (is_lanewise(e->op)) check_lanewise(e);
    if (e->op == Op::Load) check_place(e->buffer, e->indices(), e->predicate(), e->type);
    if (is_index(e) && launch_.index_bits == 32) {
      const auto fits = [](int64_t number) { return number == static_cast<int32_t>(number); };
      require(e->op == Op::Extract || (fits(e->value.integer) && std::ranges::all_of(e->coefficients, fits)),
              "a constant overflows 32 bits", e);
    }
    valid_.insert(e);
    in_order_.push_back(e);
  }

  void check(const Expr& e, Type type) {
    check(e);
    require(e->type == type, type == index_type ? "not an index" : "a value of the wrong type", e);
  }

  void check_copy(const AsyncCopy& copy) {
    check_write(copy.buffer, copy.indices, copy.predicate, copy.source);
    require(copy.buffer->space == Space::shared && copy.source->op == Op::Load &&
                copy.source->buffer->space == Space::global && copy.source->type.bytes() >= 4,
            "cp.async must move 4, 8 or 16 bytes from global to shared memory");
  }

  void check_atomic(const Atomic& atomic) {
    const DType type = atomic.value->dtype();
    check(atomic.value, {type});
    check_write(atomic.buffer, atomic.indices, atomic.predicate, zero({atomic.buffer->dtype}));
    require(is_integer(type) && size_of(type) >= 4 && size_of(type) == size_of(atomic.buffer->dtype) &&
                atomic.buffer->space != local,
            "an atomic access is not to 32 or 64 bits of memory");
    if (atomic.var.defined()) define(atomic.var);
  }

  void check_words(const Exprs& words, DType type, int elements) {
    for (const Expr& word : words) {
      check(word, {type, lanes_in_word(type)});
      require(word->op == Op::Load && word->buffer->space == local, "a fragment is not in registers", word);
    }
    require(std::ssize(words) * lanes_in_word(type) == elements, "a fragment has the wrong size");
  }

  void check_shared_place(const Expr& place, int alignment, bool is_swizzled) {
    check(place);
    require(place->op == Op::Load && place->buffer->space == shared && is_true(place->predicate()) &&
                alignment_of(place->buffer, place->args[0]) >= alignment,
            "not an aligned place in shared memory", place);
    require(!is_swizzled || place->buffer->wanted.kind == LayoutChoice::Kind::tma_swizzled,
            "not in TMA's swizzle", place);
  }

  void check_multiply(const MatrixMultiply& multiply) {
    const MatrixShape& shape = *multiply.instruction;
    check_words(multiply.accumulator, shape.c.type, shape.c.fragment.slots());
    for (const auto& [places, operand] : {std::pair(multiply.a, shape.a), {multiply.b, shape.b}}) {
      operand.is_in_registers() ? check_words(places, operand.type, operand.fragment.slots())
                                : check_shared_place(places.at(0), 16, true);
    }
  }

  void check_copy(const TmaCopy& copy) {
    check_shared_place(copy.tile, 256, true);
    require(copy.box.size() <= 5 && std::ranges::max(copy.box) <= 256 &&
                copy.box.back() * copy.tile->type.bytes() == tma_swizzle_of(copy.tile->buffer).row_bytes,
            "a box that TMA cannot move");
    require(copy.is_store || copy.mbarrier.defined(), "a TMA load has no mbarrier");
    require(!copy.is_store || (copy.shape.back() * copy.tile->type.bytes())->congruence.divisor() % 16 == 0,
            "a TMA store writes past the end of a row");
    require(!copy.is_store || writable_.contains(copy.tensor->buffer), "an input is written");
    check_operands();
  }

  void check_operands() {
    for (const Expr& operand : operands_of(statement_)) check(operand);
  }

  void check(const Stmt& s) {
    statement_ = s;
    match(
        s, [&](const Block&) { in_scope(s); },
        [&](const For& loop) {
          require(loop.kind == LoopKind::serial && loop.buffers == 1, "a loop is not serial");
          check(loop.extent, index_type);
          require(loop.var->type == index_type, "not an index", loop.var);
          in_scope(loop.body, loop.var);
        },
        [&](const If& choice) {
          check(choice.condition, condition_type);
          in_scope(choice.then);
          in_scope(choice.otherwise);
        },
        [&](const Let& let) {
          check(let.value, let.var->type);
          define(let.var);
        },
        [&](const Store& store) { check_write(store.buffer, store.indices, store.predicate, store.value); },
        [&](const Shuffle& shuffle) {
          check(shuffle.value, shuffle.var->type);
          check(shuffle.operand);
          require(shuffle.value->type.lanes == 1 && shuffle.operand->type.lanes == 1 &&
                      is_integer(shuffle.operand->dtype()),
                  "a shuffle takes a scalar and an integer");
          define(shuffle.var);
        },
        [&](const Atomic& atomic) { check_atomic(atomic); }, [&](const AsyncCopy& copy) { check_copy(copy); },
        [&](const AsyncWait& wait) { require(wait.pending >= 0, "a negative count of groups"); },
        [&](const Print& print) {
          for (const Expr& value : print.values) check(value, {value->dtype()});
        },
        [&](const MatrixMultiply& multiply) { check_multiply(multiply); },
        [&](const Ldmatrix& transfer) {
          check_shared_place(transfer.row, 16, false);
          check_operands();
        },
        [&](const Mbarrier& mbarrier) {
          check_shared_place(mbarrier.place, 8, false);
          check(mbarrier.value, index_type);
        },
        [&](const TmaCopy& copy) { check_copy(copy); }, [&](const WgmmaSync&) { check_operands(); },
        [&](const TmaStoreWait&) { check_operands(); }, [](const SetMaxRegisters&) {}, [](const Barrier&) {},
        [](const AsyncCommit&) {}, [](const ScheduleFence&) {},
        [&](const auto&) { require(false, "a statement that lowering must expand"); });
  }

  void in_scope(const Stmt& body, const Expr& loop_var = {}) {
    const size_t outer = in_order_.size();
    if (loop_var.defined()) define(loop_var);
    for (const Stmt& s : statements(body)) check(s);
    for (; in_order_.size() > outer; in_order_.pop_back()) valid_.erase(in_order_.back());
  }

  const Launch& launch_;
  const ExprSet& host_values_;
  const std::unordered_set<Buffer>& writable_;
  ExprSet valid_;  // the variables in scope, and the expressions already checked there
  Exprs in_order_;
  Stmt statement_;
};

}  // namespace

void verify(const Program& program) {
  const std::vector<Argument>& arguments = program.signature.arguments;
  invariant(program.bindings.size() == arguments.size(), "invalid IR: not one binding for each argument");
  ExprSet host_values(program.signature.sizes.begin(), program.signature.sizes.end());
  std::unordered_set<Buffer> writable(program.workspace.begin(), program.workspace.end()), all = writable;
  for (size_t n = 0; n < arguments.size(); ++n) {
    const Binding& binding = program.bindings[n];
    if (arguments[n].role == Argument::Role::scalar) {
      invariant(binding.scalar.defined(), "invalid IR: a scalar argument has no variable");
      host_values.insert(binding.scalar);
      continue;
    }
    invariant(binding.buffer && binding.buffer->dtype == arguments[n].dtype &&
                  binding.strides.size() ==
                      (program.assumptions.packed && !binding.pitched ? 0 : arguments[n].shape.size()),
              "invalid IR: an array argument has the wrong buffer or strides");
    host_values.insert(binding.strides.begin(), binding.strides.end());
    all.insert(binding.buffer);
    if (arguments[n].role == Argument::Role::output) writable.insert(binding.buffer);
  }
  for (const LaunchLoop& loop : program.loops) host_values.insert(loop.step);
  std::set<std::string> names;
  for (const Launch& launch : program.launches) {
    invariant(names.insert(launch.name).second, "invalid IR: two launches have one name");
    invariant(std::ranges::all_of(launch.buffers, [&](const Buffer& buffer) { return all.contains(buffer); }),
              "invalid IR: a launch takes a buffer that is neither an argument nor workspace");
    LaunchVerifier(launch, host_values, writable).run();
  }
}

}  // namespace lanewise::ir
