#include "ir/interpreter/code.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/matrix_statements.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::ir::interpreter {
namespace {

using Slots = std::vector<Slot>;

Opcode opcode_of(const Expr& e) {
  if (e->op == Op::Select) return Opcode::select;
  if (e->dtype() == bool_ && (e->op == Op::And || e->op == Op::Or)) return Opcode::logical;
  if (e->op == Op::Lt && is_index(e->args[0])) return Opcode::index_less;
  if (e->dtype() == f32 && e->op == Op::Add) return Opcode::add_f32;
  if (e->dtype() == f32 && e->op == Op::Mul) return Opcode::mul_f32;
  if (e->dtype() == f32 && e->op == Op::Fma) return Opcode::fma_f32;
  return Opcode::apply;
}

class Flattener {
 public:
  explicit Flattener(const Launch& launch) : lane_(launch.thread_ids[0]) {
    code_.buffers = buffers_in(launch.body);
    for (const Buffer& buffer : code_.buffers) {
      if (buffer->space != Space::local) continue;
      code_.locals[buffer] = code_.registers;
      code_.registers += static_cast<Slot>(*as_integer(buffer->shape[0]));
    }
    code_.frame.resize(code_.registers + 1);  // never empty, since unused operands name slot 0
    const auto input = [&](const Expr& var) {
      if (var.defined()) known_[var] = {code_.inputs[var] = permanent({})};
    };
    for (const Parameter& parameter : launch.parameters) input(parameter.var);
    std::ranges::for_each(launch.block_ids, input);
    std::ranges::for_each(launch.thread_ids, input);
    in_scope(launch.body);
    emit({.opcode = Opcode::finish});
  }

  Code take() { return std::move(code_); }

 private:
  /// What is forgotten, and freed, at the end of a block or of one statement.
  struct Lifetime {
    Exprs values;
    Slots slots;
  };

  Slot permanent(Value value) {
    code_.frame.push_back(value);
    return static_cast<Slot>(code_.frame.size() - 1);
  }

  Slot temporary(Lifetime& lifetime) {
    if (free_.empty()) free_.push_back(permanent({}));
    lifetime.slots.push_back(free_.back());
    free_.pop_back();
    return lifetime.slots.back();
  }

  void end(Lifetime& lifetime) {
    for (const Expr& e : lifetime.values) known_.erase(e);
    free_.insert(free_.end(), lifetime.slots.begin(), lifetime.slots.end());
    lifetime = {};
  }

  [[nodiscard]] int32_t here() const { return static_cast<int32_t>(code_.instructions.size()); }

  int32_t emit(const Instruction& instruction, const Expr& e = {}) {
    code_.instructions.push_back(instruction);
    code_.sources.push_back({statement_, e});
    return here() - 1;
  }

  int32_t list(const Slots& slots) {
    code_.lists.insert(code_.lists.end(), slots.begin(), slots.end());
    return static_cast<int32_t>(code_.lists.size() - slots.size());
  }

  Slot copy(Slot source, Lifetime& lifetime) {
    const Slot result = temporary(lifetime);
    emit({.opcode = Opcode::move, .result = result, .a = source});
    return result;
  }

  Slot scalar(const Expr& e) { return lanes(e)[0]; }

  /// A Load is a fresh read in each statement. Anything else is worked out once in its block.
  const Slots& lanes(const Expr& e) {
    if (const auto found = known_.find(e); found != known_.end()) return found->second;
    if (e->op == Op::Const) return known_[e] = {permanent(Value::of(e->value, e->dtype()))};
    Lifetime& lifetime = e->reads_memory ? reads_ : *scope_;
    Slots slots = compute(e, lifetime);
    lifetime.values.push_back(e);
    return known_[e] = std::move(slots);
  }

  Slots compute(const Expr& e, Lifetime& lifetime) {
    if (e->op == Op::Load) return read(e);
    if (e->op == Op::Extract) return {lanes(e->args[0])[e->value.integer]};
    std::vector<const Slots*> operands;
    for (const Expr& arg : e->args) operands.push_back(&lanes(arg));
    Slots results;
    if (e->op == Op::Pack) {
      for (const Slots* operand : operands) results.push_back(operand->front());
      return results;
    }
    const auto count = static_cast<int32_t>(operands.size());
    if (e->op == Op::Affine) {
      results = {temporary(lifetime)};
      emit({.opcode = Opcode::affine,
            .result = results[0],
            .c = scalar(e->value.integer),
            .extra = static_cast<int32_t>(code_.terms.size()),
            .count = count},
           e);
      for (int n = 0; n < count; ++n) code_.terms.push_back({operands[n]->front(), e->coefficients[n]});
      return results;
    }
    for (int lane = 0; lane < e->type.lanes; ++lane) {
      std::array<Slot, 3> in{};
      for (int n = 0; n < count; ++n) in[n] = (*operands[n])[lane];
      results.push_back(temporary(lifetime));
      emit({opcode_of(e), e->op, e->dtype(), e->args.back()->dtype(), results.back(), in[0], in[1], in[2], 0,
            count},
           e);
    }
    return results;
  }

  void access(Opcode opcode, const Buffer& buffer, const Expr& index, const Expr& predicate,
              const Slots& slots) {
    emit({.opcode = opcode,
          .a = scalar(index),
          .b = scalar(predicate),
          .c = code_.number_of(buffer),
          .extra = list(slots),
          .count = static_cast<int32_t>(slots.size())});
  }

  Slots read(const Expr& e) {
    Slots results(e->type.lanes);
    if (e->buffer->space != Space::local) {
      for (Slot& result : results) result = temporary(reads_);
      access(Opcode::load, e->buffer, e->indices()[0], e->predicate(), results);
      return results;
    }
    Slot element = first_register(e->buffer, e->indices()[0]);
    for (Slot& result : results) {
      result = is_true(e->predicate()) ? element : temporary(reads_);
      if (result != element) {
        emit({.opcode = Opcode::select,
              .result = result,
              .a = scalar(e->predicate()),
              .b = element,
              .c = scalar(zero({e->dtype()}))});
      }
      ++element;
    }
    return results;
  }

  [[nodiscard]] Slot first_register(const Buffer& buffer, const Expr& index) const {
    return code_.locals.at(buffer) + static_cast<Slot>(*as_integer(index));
  }

  void add(const Store& store) {
    Slots values = lanes(store.value);
    if (store.buffer->space != Space::local) {
      return access(Opcode::store, store.buffer, store.indices[0], store.predicate, values);
    }
    const Slot first = first_register(store.buffer, store.indices[0]);
    const auto count = static_cast<Slot>(values.size());
    // A lane must not be overwritten before a later lane has read it.
    const auto kept = [&](Slot slot, Slot lane) {
      return slot >= first && slot < first + lane ? copy(slot, reads_) : slot;
    };
    const Slot predicate = kept(scalar(store.predicate), count - 1);
    for (Slot lane = 0; lane < count; ++lane) values[lane] = kept(values[lane], lane);
    for (Slot lane = 0; lane < count; ++lane) {
      const Slot element = first + lane;
      emit(is_true(store.predicate)
               ? Instruction{.opcode = Opcode::move, .result = element, .a = values[lane]}
               : Instruction{.opcode = Opcode::select,
                             .result = element,
                             .a = predicate,
                             .b = values[lane],
                             .c = element});
    }
  }

  void add(const AsyncCopy& transfer) {
    // The source is read only where the copy happens.
    const Expr& source = transfer.source;
    const Expr wanted = load(source->buffer, {source->indices()[0]},
                             source->predicate() && transfer.predicate, source->type.lanes);
    access(Opcode::async_store, transfer.buffer, transfer.indices[0], transfer.predicate, lanes(wanted));
  }

  void define(const Expr& var, Slots slots) {
    scope_->values.push_back(var);
    known_[var] = std::move(slots);
  }

  void add(const Let& let) {
    Slots slots = lanes(let.value);
    for (Slot& slot : slots) slot = let.value->reads_memory ? copy(slot, *scope_) : slot;
    define(let.var, std::move(slots));
  }

  void add(const Shuffle& shuffle) {
    const Slot value = scalar(shuffle.value), operand = scalar(shuffle.operand), result = temporary(*scope_);
    emit({.opcode = shuffle.mode == ShuffleMode::any_in_warpgroup ? Opcode::vote : Opcode::shuffle,
          .result = result,
          .a = value,
          .b = operand});
    define(shuffle.var, {result});
  }

  void add(const Atomic& atomic) {
    const Slot result = temporary(atomic.var.defined() ? *scope_ : reads_);
    emit({.opcode = Opcode::atomic,
          .type = atomic.value->dtype(),
          .result = result,
          .a = scalar(atomic.indices[0]),
          .b = scalar(atomic.predicate),
          .c = code_.number_of(atomic.buffer),
          .extra = scalar(atomic.value),
          .count = 1});
    if (atomic.var.defined()) define(atomic.var, {result});
  }

  void add(const For& loop) {
    const Slot extent = copy(scalar(loop.extent), *scope_), counter = temporary(*scope_);
    const int32_t enter = emit({.opcode = Opcode::loop_enter, .result = counter, .a = extent});
    known_[loop.var] = {counter};
    in_scope(loop.body);
    known_.erase(loop.var);
    emit({.opcode = Opcode::loop_repeat, .result = counter, .a = extent, .extra = enter + 1});
    code_.instructions[enter].extra = here();
  }

  void add(const If& choice) {
    int32_t skip = emit({.opcode = Opcode::jump_unless, .a = scalar(choice.condition)});
    in_scope(choice.then);
    if (!is_empty(choice.otherwise)) {
      const int32_t leave = emit({.opcode = Opcode::jump});
      code_.instructions[std::exchange(skip, leave)].extra = here();
      in_scope(choice.otherwise);
    }
    code_.instructions[skip].extra = here();
  }

  void add(const Print& print) {
    Slots values;
    for (const Expr& value : print.values) values.push_back(scalar(value));
    emit({.opcode = Opcode::print, .extra = list(values), .count = static_cast<int32_t>(values.size())});
  }

  void add_for_unit(Opcode opcode) {
    Slots slots;
    for (const Expr& operand : operands_of(statement_)) {
      const bool is_in_memory = operand->op == Op::Load && operand->buffer->space != Space::local;
      std::ranges::copy(lanes(is_in_memory ? operand->args[0] : operand), std::back_inserter(slots));
    }
    emit({.opcode = opcode, .extra = list(slots), .count = static_cast<int32_t>(slots.size())});
  }
  void add(const MatrixMultiply& /*multiply*/) { add_for_unit(Opcode::matrix_unit); }
  void add(const WgmmaSync& /*sync*/) { add_for_unit(Opcode::matrix_unit); }
  void add(const Mbarrier& /*mbarrier*/) { add_for_unit(Opcode::tma); }
  void add(const TmaCopy& /*copy*/) { add_for_unit(Opcode::tma); }
  void add(const TmaStoreWait& /*wait*/) { add_for_unit(Opcode::tma); }
  void add(const Ldmatrix& transfer) { in_scope(as_shuffles(transfer, lane_)); }
  void add(const SetMaxRegisters& /*limit*/) {}

  void add(const Stmt& s) {
    statement_ = s;
    match(
        s, [&](const Block&) { in_scope(s); },
        [&](const Barrier& barrier) {
          emit({.opcode = barrier.own_warpgroup ? Opcode::vote : Opcode::barrier});
        },
        [&](const AsyncCommit&) { emit({.opcode = Opcode::async_commit}); },
        [&](const AsyncWait& wait) { emit({.opcode = Opcode::async_wait, .extra = wait.pending}); },
        [](const ScheduleFence&) {},
        [&](const auto& other) {
          if constexpr (requires { this->add(other); }) {
            add(other);
          } else {
            internal_error("a statement that was not lowered");
          }
        });
    end(reads_);
  }

  void in_scope(const Stmt& body) {
    end(reads_);
    Lifetime inner;
    Lifetime* outer = std::exchange(scope_, &inner);
    for (const Stmt& s : statements(body)) add(s);
    end(inner);
    scope_ = outer;
  }

  Expr lane_;
  Code code_;
  std::unordered_map<Expr, Slots> known_;
  Slots free_;
  Lifetime* scope_ = nullptr;
  Lifetime reads_;
  Stmt statement_;
};

}  // namespace

Code flatten(const Launch& launch) { return Flattener(launch).take(); }

}  // namespace lanewise::ir::interpreter
