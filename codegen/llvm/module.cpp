#include "codegen/llvm/module.h"

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/MCAsmBackend.h>
#include <llvm/MC/MCCodeEmitter.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCObjectFileInfo.h>
#include <llvm/MC/MCObjectWriter.h>
#include <llvm/MC/MCParser/MCTargetAsmParser.h>
#include <llvm/MC/MCStreamer.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "codegen/llvm/backends.h"
#include "ir/support/error.h"

namespace lanewise::codegen {
namespace {

/// Library calls are inlined into a kernel until it has grown by this many instructions.
constexpr int64_t inlining_budget = 30'000;

struct PassFilter : llvm::OptPassGate {
  std::set<std::string, std::less<>> skipped;

  [[nodiscard]] bool isEnabled() const override { return true; }
  [[nodiscard]] bool shouldRunPass(llvm::StringRef name, llvm::StringRef /*unit*/) const override {
    return !skipped.contains(std::string_view(name));
  }
};

void collect_diagnostic(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error && diagnostic->getKind() != llvm::DK_StackSize) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  stream << "\n  ";
  diagnostic->print(printer);
}

void inline_library_calls(llvm::Function& kernel) {
  std::vector<llvm::CallBase*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) calls.push_back(call);
  }
  // Last first, so that each split of a block moves only the instructions up to the next call.
  for (int64_t budget = inlining_budget; !calls.empty() && budget > 0;) {
    llvm::CallBase* call = calls.back();
    calls.pop_back();
    const llvm::Function* callee = call->getCalledFunction();
    if (!callee || callee->isDeclaration() || callee->hasFnAttribute(llvm::Attribute::NoInline)) continue;
    budget -= callee->getInstructionCount();
    llvm::InlineFunctionInfo inlined;
    if (!llvm::InlineFunction(*call, inlined).isSuccess()) continue;
    calls.insert(calls.end(), inlined.InlinedCallSites.begin(), inlined.InlinedCallSites.end());
  }
}

void remove_unused_functions(llvm::Module& module) {
  for (bool removed = true; removed;) {
    removed = false;
    for (llvm::Function& function : llvm::make_early_inc_range(module)) {
      if (!function.hasLocalLinkage() || !function.use_empty()) continue;
      function.eraseFromParent();
      removed = true;
    }
  }
}

}  // namespace

struct LlvmModule::State {
  std::string errors;
  PassFilter filter;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> module;
  bool has_library = false;

  [[nodiscard]] std::unique_ptr<llvm::legacy::PassManager> new_passes() const {
    auto passes = std::make_unique<llvm::legacy::PassManager>();
    passes->add(new llvm::TargetLibraryInfoWrapperPass(machine->getTargetTriple()));
    passes->add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
    return passes;
  }

  void throw_errors() const {
    if (!errors.empty()) throw BuildError("LLVM could not compile the kernel:" + errors);
  }
};

LlvmModule::LlvmModule(LlvmProcessor processor) : state_(std::make_unique<State>()) {
  const llvm::Triple triple(processor.triple);
  const llvm::Target* target = &llvm_backend(triple);
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  state_->machine.reset(
      target->createTargetMachine(triple, processor.name, processor.features, options, llvm::Reloc::PIC_));

  state_->filter.skipped = std::move(processor.skipped_passes);
  state_->context.setDiagnosticHandlerCallBack(collect_diagnostic, &state_->errors, true);
  state_->module = std::make_unique<llvm::Module>("lanewise", state_->context);
  state_->module->setTargetTriple(triple);
  state_->module->setDataLayout(state_->machine->createDataLayout());
}

LlvmModule::~LlvmModule() = default;

llvm::Module& LlvmModule::module() { return *state_->module; }

std::string LlvmModule::text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  state_->module->print(stream, nullptr);
  return text;
}

bool LlvmModule::needs(std::string_view prefix) const {
  return llvm::any_of(*state_->module, [&](const llvm::Function& function) {
    return function.isDeclaration() && function.getName().starts_with(prefix);
  });
}

void LlvmModule::link(std::string_view bitcode) {
  auto library = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(bitcode, "library"), state_->context);
  if (!library) throw BuildError("the device library is unreadable: " + llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module().getTargetTriple());
  (*library)->setDataLayout(module().getDataLayout());
  const auto make_private = [](llvm::Module& linked, const llvm::StringSet<>& names) {
    for (const auto& name : names) {
      llvm::GlobalValue* added = linked.getNamedValue(name.getKey());
      if (!added || added->isDeclaration()) continue;
      added->setLinkage(llvm::GlobalValue::InternalLinkage);
      if (auto* function = llvm::dyn_cast<llvm::Function>(added)) function->removeFnAttr("target-features");
    }
  };
  llvm::Linker::linkModules(module(), std::move(*library), llvm::Linker::LinkOnlyNeeded, make_private);
  state_->throw_errors();
  state_->has_library = true;
}

// The schedule has already unrolled, vectorized and placed everything, so little is left to do: merge and
// hoist index arithmetic, and tidy up.
void LlvmModule::optimize() {
  std::string problem;
  llvm::raw_string_ostream problems(problem);
  if (llvm::verifyModule(module(), &problems)) ir::internal_error("invalid LLVM IR: " + problem);

  const auto passes = state_->new_passes();
  if (state_->has_library) {
    for (llvm::Function& function : module()) {
      if (!function.hasLocalLinkage()) inline_library_calls(function);
    }
    remove_unused_functions(module());
    passes->add(llvm::createSROAPass());
    passes->add(llvm::createEarlyCSEPass());
    passes->add(llvm::createCFGSimplificationPass());
  }
  passes->add(llvm::createEarlyCSEPass());
  passes->add(llvm::createLICMPass());
  passes->add(llvm::createInstSimplifyLegacyPass());
  passes->run(module());
}

std::string LlvmModule::compile(const std::function<void(llvm::Module&)>& reshape) {
  optimize();
  if (reshape) reshape(module());
  state_->context.setOptPassGate(state_->filter);
  auto passes = state_->new_passes();
  llvm::SmallString<0> assembly;
  llvm::raw_svector_ostream stream(assembly);
  const bool failed =
      state_->machine->addPassesToEmitFile(*passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  ir::invariant(!failed, "the LLVM target cannot write assembly");
  try {
    passes->run(module());
  } catch (const BuildError&) {
    // A pass stopped half way, so it is not safe to destroy what it worked on.
    std::ignore = passes.release();
    std::ignore = state_.release();
    throw;
  }
  state_->throw_errors();
  return std::string(assembly);
}

std::string LlvmModule::assemble(const std::string& assembly) {
  const llvm::TargetMachine& machine = *state_->machine;
  const llvm::Target& target = machine.getTarget();
  const llvm::MCTargetOptions& options = machine.Options.MCOptions;
  const llvm::MCSubtargetInfo& subtarget = *machine.getMCSubtargetInfo();

  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(assembly), llvm::SMLoc());
  sources.setDiagHandler(
      [](const llvm::SMDiagnostic& diagnostic, void* errors) {
        if (diagnostic.getKind() != llvm::SourceMgr::DK_Error) return;
        *static_cast<std::string*>(errors) +=
            ("\n  " + diagnostic.getMessage() + ": " + diagnostic.getLineContents()).str();
      },
      &state_->errors);
  llvm::MCContext context(machine.getTargetTriple(), machine.getMCAsmInfo(), machine.getMCRegisterInfo(),
                          &subtarget, &sources, &options);
  context.setDiagnosticHandler([&](const llvm::SMDiagnostic& diagnostic, auto&&...) {
    sources.getDiagHandler()(diagnostic, sources.getDiagContext());
  });
  const std::unique_ptr<llvm::MCObjectFileInfo> file(target.createMCObjectFileInfo(context, true));
  context.setObjectFileInfo(file.get());

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  std::unique_ptr<llvm::MCAsmBackend> backend(
      target.createMCAsmBackend(subtarget, *machine.getMCRegisterInfo(), options));
  std::unique_ptr<llvm::MCObjectWriter> writer = backend->createObjectWriter(stream);
  std::unique_ptr<llvm::MCCodeEmitter> encoder(
      target.createMCCodeEmitter(*machine.getMCInstrInfo(), context));
  const std::unique_ptr<llvm::MCStreamer> streamer(
      target.createMCObjectStreamer(machine.getTargetTriple(), context, std::move(backend), std::move(writer),
                                    std::move(encoder), subtarget));
  const std::unique_ptr<llvm::MCAsmParser> parser(
      llvm::createMCAsmParser(sources, context, *streamer, *machine.getMCAsmInfo()));
  const std::unique_ptr<llvm::MCTargetAsmParser> instructions(
      target.createMCAsmParser(subtarget, *parser, *machine.getMCInstrInfo(), options));
  parser->setTargetParser(*instructions);
  const bool failed = parser->Run(false);
  state_->throw_errors();
  ir::invariant(!failed, "LLVM's assembler failed without a reason");
  return std::string(object);
}

}  // namespace lanewise::codegen
