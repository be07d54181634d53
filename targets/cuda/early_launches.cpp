#include "targets/cuda/early_launches.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "ir/visit.h"

namespace lanewise::targets::cuda {
namespace {

/// The launch before must be sure to run, or it could be a stranger's kernel that is still writing the
/// inputs.
bool may_start_early(const ir::Launch& before, const ir::Launch& launch) {
  const auto is_sure = [](const ir::Expr& extent) { return extent->range.low > 0; };
  return ir::contains<ir::TmaCopy>(before.body) && !ir::contains<ir::TmaCopy>(launch.body) &&
         before.steps == ir::Expr(1) && launch.steps == ir::Expr(1) &&
         std::ranges::all_of(before.grid, is_sure);
}

void begin_with(llvm::Function& kernel, const char* instruction) {
  llvm::IRBuilder<> builder(&*kernel.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
  builder.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(builder.getVoidTy(), false), instruction,
                                          "~{memory}", true));
}

}  // namespace

void let_launches_start_early(const ir::Program& program, llvm::Module& module) {
  const std::vector<ir::Launch>& launches = program.launches;
  // From the last back, so that each kernel waits before it lets the next one start.
  for (size_t n = launches.size(); n-- > 1;) {
    const auto starts_or_ends_here = [&](const ir::LaunchLoop& loop) {
      return loop.first == n || loop.last + 1 == n;
    };
    if (!may_start_early(launches[n - 1], launches[n]) ||
        std::ranges::any_of(program.loops, starts_or_ends_here))
      continue;
    llvm::Function& kernel = *module.getFunction(launches[n].name);
    begin_with(*module.getFunction(launches[n - 1].name), "griddepcontrol.launch_dependents;");
    begin_with(kernel, "griddepcontrol.wait;");
    // A load that is known to be read-only could move ahead of the wait.
    for (unsigned argument = 0; argument < launches[n].buffers.size(); ++argument) {
      if (ir::writes_to(launches[n - 1].body, launches[n].buffers[argument]))
        kernel.getArg(argument)->removeAttr(llvm::Attribute::NoAlias);
    }
  }
}

}  // namespace lanewise::targets::cuda
