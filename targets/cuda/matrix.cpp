#include "targets/cuda/matrix.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "ir/affine.h"
#include "ir/plan/queries.h"
#include "ir/visit.h"

namespace lanewise::targets::cuda {
namespace {

using codegen::Values;
using llvm::Value;

constexpr int tensor_map_bytes = 128, tensor_map_alignment = 64;

/// "$3, $4, $5"
std::string operand_list(size_t first, size_t count) {
  std::vector<std::string> names;
  for (size_t n = 0; n < count; ++n) names.push_back(fmt::format("${}", first + n));
  return fmt::to_string(fmt::join(names, ", "));
}

char constraint_of(const llvm::Type* type) {
  return type->isFloatTy() ? 'f' : type->isDoubleTy() ? 'd' : type->isIntegerTy(32) ? 'r' : 'l';
}

class MatrixUnit final : public codegen::LlvmMatrixUnit {
 public:
  MatrixUnit(codegen::Builder& builder, const ir::Launch& launch)
      : builder_(builder),
        kernel_(*builder.GetInsertBlock()->getParent()),
        is_asynchronous_(uses_warpgroups(launch) || ir::contains<ir::TmaCopy>(launch.body)) {
    llvm::LLVMContext& context = kernel_.getContext();
    for (llvm::Argument& map :
         llvm::drop_begin(kernel_.args(), kernel_.arg_size() - ir::tensor_maps(launch).size())) {
      map.addAttr(llvm::Attribute::getWithByValType(
          context, llvm::ArrayType::get(builder.getInt8Ty(), tensor_map_bytes)));
      map.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(tensor_map_alignment)));
      map.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
      maps_.push_back(&map);
    }
    if (launch.cluster > 1) kernel_.addFnAttr("nvvm.cluster_dim", fmt::format("{},1,1", launch.cluster));
  }

  Values multiply(const ir::MatrixMultiply& statement, const Values& totals, const Values& a,
                  const Values& b) override {
    const MatrixInstruction& instruction = *statement.instruction;
    const size_t count = totals.size();
    if (instruction.issuer == ir::Scope::wave) {
      Values operands = a;
      operands.insert(operands.end(), b.begin(), b.end());
      for (Value*& word : operands) word = instruction.a.type == f32 ? to_tf32(word) : word;
      return update(
          fmt::format("{0} {{{1}}}, {{{2}}}, {{{3}}}, {{{1}}};", instruction.name, operand_list(0, count),
                      operand_list(2 * count, a.size()), operand_list(2 * count + a.size(), b.size())),
          totals, operands, /*touches_memory=*/false);
    }
    Values operands = instruction.a.is_in_registers() ? a : Values{descriptor(statement.a[0], a[0])};
    const size_t inputs = statement.starts_from_zero ? count : 2 * count;
    const std::string first = operand_list(inputs, operands.size());
    operands.push_back(descriptor(statement.b[0], b[0]));
    // The scales of the sums and, for floats, of the operands. Then which are transposed.
    std::string options =
        fmt::format("{:d}{}", !statement.starts_from_zero, is_float(instruction.a.type) ? ", 1, 1" : "");
    if (instruction.a.may_transpose) options += fmt::format(", {:d}", statement.a_transposed);
    if (instruction.b.may_transpose) options += fmt::format(", {:d}", statement.b_transposed);
    const std::string text = fmt::format("{} {{{}}}, {}, ${}, {};", instruction.name, operand_list(0, count),
                                         instruction.a.is_in_registers() ? "{" + first + "}" : first,
                                         inputs + operands.size() - 1, options);
    return statement.starts_from_zero ? call(text, codegen::types_of(totals), operands)
                                      : update(text, totals, operands);
  }

  Values sync(const ir::WgmmaSync& statement, const Values& registers) override {
    using enum ir::WgmmaSync::Step;
    return update(statement.step == fence ? "wgmma.fence.sync.aligned;"
                  : statement.step == commit
                      ? "wgmma.commit_group.sync.aligned;"
                      : fmt::format("wgmma.wait_group.sync.aligned {};", statement.pending),
                  registers, {});
  }

  Values load(const ir::Ldmatrix& statement, Value* row) override {
    const size_t count = statement.registers.size();
    return call(fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{{}}}, [${}];", count,
                            statement.transposed ? ".trans" : "", operand_list(0, count), count),
                std::vector<llvm::Type*>(count, builder_.getInt32Ty()), {address(row)});
  }

  void mbarrier(const ir::Mbarrier& statement, Value* place, Value* value) override {
    using enum ir::Mbarrier::Action;
    if (statement.action == init && statement.whole_cluster)
      value = builder_.CreateMul(value, builder_.getInt32(cluster_blocks));
    const Values operands = {address(place), value};
    // An mbarrier alone does not keep TMA's next write to a slot behind a thread's own reads of it.
    if (statement.follows_reads) run("fence.proxy.async.shared::cta;");
    if (statement.action == init) {
      // The thread that sets the mbarriers up also warms TMA's descriptor cache, while the block starts.
      for (; prefetched_ < maps_.size(); ++prefetched_) run("prefetch.tensormap [$0];", {maps_[prefetched_]});
      run("mbarrier.init.shared::cta.b64 [$0], $1;", operands);
    } else if (statement.action == wait) {
      run("{ .reg .pred done; again${:uid}: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done "
          "bra again${:uid}; }",
          operands);
    } else if (statement.whole_cluster) {
      for (int block = 0; block < cluster_blocks; ++block) {
        run(fmt::format("{{ .reg .b32 remote; mapa.shared::cluster.u32 remote, $0, {}; "
                        "mbarrier.arrive.shared::cluster.b64 _, [remote]; }}",
                        block),
            {operands[0]});
      }
    } else {
      run(statement.value == ir::Expr(0) ? "mbarrier.arrive.shared::cta.b64 _, [$0];"
                                         : "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
          operands);
    }
  }

  void copy(const ir::TmaCopy& statement, size_t map, Value* tile, Value* mbarrier,
            const Values& origin) override {
    const size_t rank = origin.size();
    Values operands = {address(tile), maps_[map]};
    operands.insert(operands.end(), origin.rbegin(), origin.rend());
    const std::string box = fmt::format("[$1, {{{}}}]", operand_list(2, rank));
    if (statement.is_store) {
      return run(fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group {}, [$0];", rank, box),
                 operands);
    }
    operands.push_back(address(mbarrier));
    const std::string load =
        fmt::format("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes", rank);
    const std::string places = fmt::format("[$0], {}, [${}]", box, 2 + rank);
    if (statement.issuer < 0) return run(fmt::format("{} {};", load, places), operands);
    operands.push_back(builder_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_cluster_ctarank, {}));
    run(fmt::format("{{ .reg .pred mine; .reg .b16 all; setp.eq.u32 mine, ${}, {}; mov.b16 all, {}; @mine "
                    "{}.multicast::cluster {}, all; }}",
                    3 + rank, statement.issuer, (1 << cluster_blocks) - 1, load, places),
        operands);
  }

  /// The wave's own vote shows ptxas that all lanes agree, or it would give up its uniform registers.
  Value* vote(Value* condition) override {
    return builder_.CreateIsNotNull(
        call("{ .reg .pred own, any; setp.ne.u32 own, $1, 0; bar.red.or.pred any, $2, 128, own; "
             "vote.sync.any.pred any, any, -1; selp.u32 $0, 1, 0, any; }",
             {builder_.getInt32Ty()},
             {builder_.CreateZExt(condition, builder_.getInt32Ty()), barrier_of_warpgroup()})[0]);
  }

  void wait_for_stores() override { run("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"); }

  void limit_registers(const ir::SetMaxRegisters& statement) override {
    kernel_.addFnAttr("nvvm.maxnreg", std::to_string(statement.at_launch));
    run(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};",
                    statement.count > statement.at_launch ? "inc" : "dec", statement.count));
  }

  bool barrier(const ir::Barrier& statement) override {
    // The matrix unit and TMA see a thread's writes to shared memory only after this.
    if (is_asynchronous_) run("fence.proxy.async.shared::cta;");
    if (statement.whole_cluster) {
      run("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
    } else if (statement.own_warpgroup) {
      run("bar.sync $0, 128;", {barrier_of_warpgroup()});
    } else if (statement.threads > 0) {
      run(fmt::format("bar.sync 1, {};", statement.threads));
    }
    return statement.whole_cluster || statement.own_warpgroup || statement.threads > 0;
  }

 private:
  static constexpr int cluster_blocks = 2;

  Value* address(Value* shared) { return builder_.CreatePtrToInt(shared, builder_.getInt32Ty()); }

  /// Barriers 0 and 1 are the block's.
  Value* barrier_of_warpgroup() {
    return builder_.CreateAdd(builder_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_z, {}),
                              builder_.getInt32(2));
  }

  Value* to_tf32(Value* word) {
    return builder_.CreateIntrinsic(llvm::Intrinsic::nvvm_f2tf32_rna, {},
                                    {builder_.CreateBitCast(word, builder_.getFloatTy())});
  }

  /// In units of 16 bytes: the start, the step to the next panel, and the step to the next 8 rows. Then the
  /// width of the swizzle.
  Value* descriptor(const ir::Expr& start, Value* pointer) {
    const ir::TmaSwizzle layout = ir::tma_swizzle_of(start->buffer);
    const uint64_t swizzle = layout.row_bytes == 128 ? 1 : layout.row_bytes == 64 ? 2 : 3;
    // The instructions of one product then share all but an addition.
    const int64_t step = ir::constant_term(start->args[0]) * start->type.bytes() / 16;
    Value* base = builder_.CreateSub(address(pointer), builder_.getInt32(step * 16));
    Value* low = builder_.CreateAdd(builder_.CreateLShr(builder_.CreateAnd(base, 0x3ffff), 4),
                                    builder_.getInt32(step + (layout.bytes / 16 << 16)));
    return builder_.CreateOr(builder_.CreateZExt(low, builder_.getInt64Ty()),
                             uint64_t(8 * layout.row_bytes / 16) << 32 | swizzle << 62);
  }

  /// The first `tied` inputs are in the registers of the results.
  Values call(const std::string& text, const std::vector<llvm::Type*>& results, const Values& inputs,
              size_t tied = 0, bool touches_memory = true) {
    std::vector<std::string> constraints;
    std::vector<llvm::Type*> types;
    for (const llvm::Type* type : results) constraints.push_back({'=', constraint_of(type)});
    for (Value* input : inputs) {
      constraints.push_back(types.size() < tied ? std::to_string(types.size())
                                                : std::string{constraint_of(input->getType())});
      types.push_back(input->getType());
    }
    if (touches_memory) constraints.emplace_back("~{memory}");
    llvm::Type* result = results.empty()       ? builder_.getVoidTy()
                         : results.size() == 1 ? results[0]
                                               : llvm::StructType::get(kernel_.getContext(), results);
    llvm::CallInst* instruction =
        builder_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                                 fmt::to_string(fmt::join(constraints, ",")), true),
                            inputs);
    instruction->setConvergent();
    Values values;
    for (unsigned n = 0; n < results.size(); ++n)
      values.push_back(results.size() == 1 ? instruction : builder_.CreateExtractValue(instruction, n));
    return values;
  }

  void run(const std::string& text, const Values& inputs = {}) { call(text, {}, inputs); }

  /// The text knows `registers` by the first numbers, and `inputs` from twice their count on.
  Values update(const std::string& text, Values registers, const Values& inputs, bool touches_memory = true) {
    const std::vector<llvm::Type*> results = codegen::types_of(registers);
    registers.insert(registers.end(), inputs.begin(), inputs.end());
    return call(text, results, registers, results.size(), touches_memory);
  }

  codegen::Builder& builder_;
  llvm::Function& kernel_;
  bool is_asynchronous_;
  Values maps_;
  size_t prefetched_ = 0;
};

}  // namespace

bool uses_warpgroups(const ir::Launch& launch) { return ir::contains<ir::WgmmaSync>(launch.body); }

std::unique_ptr<codegen::LlvmMatrixUnit> make_matrix_unit(codegen::Builder& builder,
                                                          const ir::Launch& launch) {
  return std::make_unique<MatrixUnit>(builder, launch);
}

}  // namespace lanewise::targets::cuda
