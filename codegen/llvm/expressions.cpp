#include "codegen/llvm/expressions.h"

#include <algorithm>

#include "codegen/llvm/packed.h"
#include "ir/affine.h"
#include "ir/support/error.h"

namespace lanewise::codegen {
namespace {

using ir::Expr;
using ir::Op;
using llvm::Value;

llvm::Align alignment(const ir::Buffer& buffer, const Expr& offset, ir::Type type) {
  // Lowering only forms vectors that are aligned, so that much holds even where the index does not show it.
  return llvm::Align(std::max(ir::alignment_of(buffer, offset), type.bytes()));
}

}  // namespace

LlvmExpressions::LlvmExpressions(LlvmTarget& target, LlvmArithmetic& arithmetic, const ir::Launch& launch,
                                 const KernelFrame& frame)
    : target_(target),
      builder_(target.builder()),
      arithmetic_(arithmetic),
      registers_(builder_, arithmetic, launch.body, target.traits().has_vector_sums) {
  for (size_t n = 0; n < launch.buffers.size(); ++n) bases_[launch.buffers[n]] = {frame.arguments[n]};
  for (const auto& [buffer, offset] : ir::shared_memory(launch).offsets)
    bases_[buffer] = {.base = frame.shared, .constant = offset};
}

void LlvmExpressions::define(const Expr& var, const Emitted& value) {
  Emitted& current = variables_[var];
  if (current.value) pure_.clear();  // some of it is in terms of the earlier value
  journal_.emplace_back(var, std::exchange(current, value));
}

void LlvmExpressions::next_statement() {
  if (!reads_.empty()) reads_ = decltype(reads_)();  // clear() would take as long as the largest statement
}

void LlvmExpressions::in_scope(llvm::function_ref<void()> body) {
  const size_t mark = journal_.size();
  body();
  for (; journal_.size() > mark; journal_.pop_back()) {
    const auto& [e, earlier] = journal_.back();
    if (e->op == Op::Var) {
      variables_[e] = earlier;
    } else {
      pure_.erase(e);
    }
  }
}

void LlvmExpressions::in_loop(const Expr& var, Value* counter, llvm::function_ref<void()> body) {
  ++loop_depth_;
  in_scope([&] {
    define(var, {counter, loop_depth_});
    body();
  });
  --loop_depth_;
}

llvm::BasicBlock* LlvmExpressions::new_block(const char* name) {
  return llvm::BasicBlock::Create(builder_.getContext(), name, builder_.GetInsertBlock()->getParent());
}

void LlvmExpressions::enter(llvm::BasicBlock* block) {
  block->moveAfter(builder_.GetInsertBlock());
  builder_.SetInsertPoint(block);
}

void LlvmExpressions::guarded(Value* predicate, llvm::function_ref<void()> body) {
  if (predicate == builder_.getTrue()) return body();
  llvm::BasicBlock* taken = new_block("guarded");
  llvm::BasicBlock* after = new_block("after");
  builder_.CreateCondBr(predicate, taken, after);
  enter(taken);
  in_scope(body);
  builder_.CreateBr(after);
  enter(after);
}

Emitted LlvmExpressions::emit(const Expr& e) {
  if (e->op == Op::Const) return {arithmetic_.constant(e->dtype(), e->value)};
  if (e->op == Op::Var) {
    const Emitted& bound = variables_[e];
    if (!bound.value)
      ir::internal_error("the variable '" + e->var->name + "' is used where it is not defined");
    return bound;
  }
  auto& memo = e->reads_memory ? reads_ : pure_;
  if (const auto found = memo.find(e); found != memo.end()) return found->second;
  const Emitted result = compute(e);
  memo.emplace(e, result);
  if (!e->reads_memory) journal_.emplace_back(e, Emitted{});
  return result;
}

Emitted LlvmExpressions::emit_all(const ir::Exprs& operands, Values& values) {
  Emitted joined;
  for (const Expr& operand : operands) {
    const Emitted emitted = emit(operand);
    values.push_back(emitted.value);
    joined.loop_depth = std::max(joined.loop_depth, emitted.loop_depth);
    joined.divergent |= emitted.divergent;
  }
  return joined;
}

Emitted LlvmExpressions::compute(const Expr& e) {
  if (e->op == Op::Load) return {load(e), loop_depth_, true};
  Values operands;
  std::vector<Expr> sources;
  if (Value* packed = emit_packed(
          e, target_, [&](const Expr& source) { return emit(sources.emplace_back(source)).value; })) {
    Emitted result = emit_all(sources, operands);
    result.value = packed;
    return result;
  }
  Emitted result = emit_all(e->args, operands);
  if (e->op == Op::Affine) {
    result.value = sum(terms_of(e), ir::constant_term(e));
  } else if (e->op == Op::Extract) {
    result.value = builder_.CreateExtractElement(operands[0], e->value.integer);
  } else if (e->op == Op::Pack && llvm::all_equal(operands)) {
    result.value = builder_.CreateVectorSplat(operands.size(), operands[0]);
  } else if (e->op == Op::Pack) {
    result.value = vector_of(builder_, operands);
  } else {
    ir::invariant(ir::is_lanewise(e->op), "an expression that was not lowered reached the LLVM emitter");
    result.value = arithmetic_.apply(e, operands);
  }
  return result;
}

std::vector<LlvmExpressions::Term> LlvmExpressions::terms_of(const Expr& index) {
  if (index->op == Op::Const) return {};
  if (index->op != Op::Affine) return {{1, index, emit(index)}};
  std::vector<Term> terms;
  for (size_t n = 0; n < index->args.size(); ++n) {
    terms.push_back({index->coefficients[n], index->args[n], emit(index->args[n]), n});
  }
  std::ranges::sort(terms, {}, [](const Term& term) {
    return std::tuple(term.emitted.loop_depth, term.emitted.divergent, term.position);
  });
  return terms;
}

Value* LlvmExpressions::sum(std::span<const Term> terms, int64_t constant) {
  const auto number = [&](int64_t value) { return arithmetic_.constant(DType::index, {.integer = value}); };
  Value* total = nullptr;
  for (const Term& term : terms) {
    Value* scaled = term.emitted.value;
    if (term.coefficient != 1) scaled = builder_.CreateNSWMul(scaled, number(term.coefficient));
    total = total ? builder_.CreateNSWAdd(total, scaled) : scaled;
  }
  if (!total) return number(constant);
  return constant == 0 ? total : builder_.CreateNSWAdd(total, number(constant));
}

// The constant comes last, to be the instruction's immediate. Before it comes a step for each loop, so that
// each can be hoisted.
Address LlvmExpressions::address(const ir::Buffer& buffer, const Expr& offset) {
  const auto base = bases_.find(buffer);
  if (base == bases_.end()) ir::internal_error("the launch is not passed the buffer '" + buffer->name + "'");
  const int64_t element_bytes = size_of(buffer->dtype);
  Address result = base->second;
  result.constant += ir::constant_term(offset) * element_bytes;
  std::vector<Term> terms = terms_of(offset);

  if (buffer->space == Space::global && target_.traits().has_scalar_base) {
    std::vector<Term> uniform, divergent;
    ir::Interval range{0, 0};
    for (const Term& term : terms) {
      (term.emitted.divergent ? divergent : uniform).push_back(term);
      if (term.emitted.divergent)
        range = range + term.atom->range * ir::Interval{term.coefficient, term.coefficient};
    }
    const int64_t least = std::min<int64_t>(range.low, 0);
    const int64_t limit = Address::offset_limit / element_bytes;
    if (least > -limit && range.high < limit + least) {
      Value* elements = builder_.CreateTrunc(sum(divergent, -least), builder_.getInt32Ty());
      result.offset = builder_.CreateMul(elements, builder_.getInt32(element_bytes), "", true, true);
      result.constant += least * element_bytes;
      terms = std::move(uniform);
    }
  }

  llvm::Type* element = arithmetic_.memory_type({buffer->dtype});
  for (auto first = terms.begin(); first != terms.end();) {
    const auto last = std::find_if(first, terms.end(), [&](const Term& term) {
      return term.emitted.loop_depth != first->emitted.loop_depth;
    });
    result.base = builder_.CreateGEP(element, result.base, sum({first, last}, 0));
    first = last;
  }
  return result;
}

Value* LlvmExpressions::load(const Expr& e) {
  const Expr& offset = e->args[0];
  const Emitted predicate = emit(e->predicate());
  const bool always = ir::is_true(e->predicate());
  if (e->buffer->space == Space::local) {
    Value* held = registers_.read(e->buffer, offset, e->type.lanes);
    return always
               ? held
               : builder_.CreateSelect(predicate.value, held, llvm::Constant::getNullValue(held->getType()));
  }

  llvm::Type* type = arithmetic_.memory_type(e->type);
  Address from = address(e->buffer, offset);
  if (const int blocks = e->buffer->cluster_blocks; blocks > 1) {
    Value* holder =
        builder_.CreateTrunc(value(offset / (e->buffer->shape[0] / blocks)), builder_.getInt32Ty());
    from = {target_.in_cluster_block(from.pointer(builder_), holder)};
  }
  Value* loaded = predicate.divergent ? target_.masked_load(type, from, predicate.value) : nullptr;
  if (loaded) return arithmetic_.from_memory(e->dtype(), loaded);

  llvm::BasicBlock* before = builder_.GetInsertBlock();
  guarded(predicate.value, [&] {
    loaded = builder_.CreateAlignedLoad(type, from.pointer(builder_), alignment(e->buffer, offset, e->type));
  });
  if (builder_.GetInsertBlock() != before) {
    llvm::PHINode* merged = builder_.CreatePHI(type, 2);
    merged->addIncoming(llvm::Constant::getNullValue(type), before);
    merged->addIncoming(loaded, llvm::cast<llvm::Instruction>(loaded)->getParent());
    loaded = merged;
  }
  return arithmetic_.from_memory(e->dtype(), loaded);
}

void LlvmExpressions::write_register(const Expr& place, Value* bits) {
  registers_.write(place->buffer, place->args[0],
                   builder_.CreateBitCast(bits, arithmetic_.register_type(place->type)));
}

void LlvmExpressions::store(const ir::Store& store) {
  const Expr& offset = store.indices[0];
  const ir::Type type = store.value->type;
  const Emitted predicate = emit(store.predicate);
  Value* stored = value(store.value);
  if (store.buffer->space == Space::local) {
    if (!ir::is_true(store.predicate)) {
      stored =
          builder_.CreateSelect(predicate.value, stored, registers_.read(store.buffer, offset, type.lanes));
    }
    return registers_.write(store.buffer, offset, stored);
  }

  stored = arithmetic_.to_memory(type.dtype, stored);
  const Address to = address(store.buffer, offset);
  if (predicate.divergent && target_.masked_store(stored, to, predicate.value)) return;
  guarded(predicate.value, [&] {
    builder_.CreateAlignedStore(stored, to.pointer(builder_), alignment(store.buffer, offset, type));
  });
}

}  // namespace lanewise::codegen
