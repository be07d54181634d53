#include "targets/host/matrix.h"

#include <array>

#include "ir/matrix_statements.h"
#include "ir/visit.h"
#include "targets/host/driver/abi.h"

namespace lanewise::targets::host {
namespace {

using codegen::Values;
using llvm::Value;

ir::Stmt as_loop(const ir::TmaCopy& copy) {
  const ir::Expr number = ir::loop_variable("element", elements_of(copy));
  const auto [in_tile, in_tensor, exists] = element_of(copy, number);
  const ir::Buffer &tile = copy.tile->buffer, &tensor = copy.tensor->buffer;
  const ir::Store store = copy.is_store ? ir::Store{tensor, {in_tensor}, ir::load(tile, {in_tile}), exists}
                                        : ir::Store{tile, {in_tile}, ir::load(tensor, {in_tensor}, exists)};
  return ir::make(ir::For{number, elements_of(copy), ir::make(store)});
}

class MatrixUnit final : public codegen::LlvmMatrixUnit {
 public:
  MatrixUnit(codegen::Builder& builder, Value* thread) : builder_(builder), thread_(thread) {}

  Values multiply(const ir::MatrixMultiply& statement, const Values& totals, const Values& a,
                  const Values& b) override {
    const ir::MatrixShape& shape = *statement.instruction;
    const std::array<Value*, 3> places = {spill(0, totals), shape.a.is_in_registers() ? spill(1, a) : a[0],
                                          shape.b.is_in_registers() ? spill(2, b) : b[0]};
    call(offsetof(Units, multiply), {describe(statement), places[0], places[1], places[2]});
    Values sums;
    for (size_t n = 0; n < totals.size(); ++n)
      sums.push_back(builder_.CreateLoad(totals[n]->getType(), word(places[0], totals[n], n)));
    return sums;
  }

  void mbarrier(const ir::Mbarrier& statement, Value* place, Value* value) override {
    call(offsetof(Units, mbarrier), {builder_.getInt32(static_cast<int>(statement.action)), place, value});
  }

  Value* vote(Value* condition) override {
    Value* place = spill(0, {builder_.CreateZExt(condition, builder_.getInt32Ty())});
    call(offsetof(Units, vote), {place});
    return builder_.CreateIsNotNull(builder_.CreateLoad(builder_.getInt32Ty(), place));
  }

  bool barrier(const ir::Barrier& statement) override {
    if (statement.own_warpgroup) vote(builder_.getFalse());
    if (statement.threads > 0) call(offsetof(Units, barrier), {builder_.getInt32(statement.threads)});
    return statement.threads > 0 || statement.own_warpgroup;
  }

 private:
  Value* word(Value* words, Value* like, size_t n) {
    return builder_.CreateConstGEP1_64(like->getType(), words, n);
  }

  Value* spill(size_t operand, const Values& words) {
    constexpr int most_words = 128;
    if (spills_[operand] == nullptr)
      spills_[operand] =
          codegen::stack_slot(builder_, llvm::ArrayType::get(builder_.getInt64Ty(), most_words / 2));
    for (size_t n = 0; n < words.size(); ++n)
      builder_.CreateStore(words[n], word(spills_[operand], words[n], n));
    return spills_[operand];
  }

  Value* describe(const ir::MatrixMultiply& statement) {
    const ir::MatrixShape& shape = *statement.instruction;
    const auto swizzle = [&](const ir::Expr& start) {
      return start->buffer->space == local ? ir::TmaSwizzle{} : ir::tma_swizzle_of(start->buffer);
    };
    const Multiply multiply = {
        {{{swizzle(statement.a[0]), shape.a.fragment, shape.m, statement.a_transposed},
          {swizzle(statement.b[0]), shape.b.fragment, shape.n, statement.b_transposed}}},
        shape.c.fragment,
        shape.k,
        static_cast<int16_t>(shape.a.type),
        shape.flushes_subnormals,
        shape.is_exact_f32};
    const std::string bytes(reinterpret_cast<const char*>(&multiply), sizeof multiply);
    llvm::GlobalVariable*& constant = descriptions_[bytes];
    if (constant == nullptr) {
      constant = builder_.CreateGlobalString(bytes, "multiply");
      constant->setAlignment(llvm::Align(alignof(Multiply)));
    }
    return constant;
  }

  void call(size_t offset, Values arguments) {
    const auto member = [&](Value* object, size_t at) {
      return builder_.CreateLoad(builder_.getPtrTy(), builder_.CreatePtrAdd(object, builder_.getInt64(at)));
    };
    arguments.insert(arguments.begin(), thread_);
    builder_.CreateCall(llvm::FunctionType::get(builder_.getVoidTy(), codegen::types_of(arguments), false),
                        member(member(thread_, offsetof(Thread, units)), offset), arguments);
  }

  codegen::Builder& builder_;
  Value* thread_;
  std::array<Value*, 3> spills_{};
  std::unordered_map<std::string, llvm::GlobalVariable*> descriptions_;
};

}  // namespace

ir::Program without_special_copies(ir::Program program) {
  for (ir::Launch& launch : program.launches) {
    launch.body = ir::rewrite_stmts(launch.body, [&](const ir::Stmt& s) {
      return ir::match(
          s, [&](const ir::Ldmatrix& transfer) { return as_shuffles(transfer, launch.thread_ids[0]); },
          [](const ir::TmaCopy& copy) { return as_loop(copy); }, [&](const auto&) { return s; });
    });
  }
  return program;
}

std::unique_ptr<codegen::LlvmMatrixUnit> make_matrix_unit(codegen::Builder& builder, Value* thread) {
  return std::make_unique<MatrixUnit>(builder, thread);
}

}  // namespace lanewise::targets::host
