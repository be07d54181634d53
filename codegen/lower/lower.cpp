#include "codegen/lower/lower.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/machine_limits.h"
#include "codegen/lower/passes.h"
#include "ir/bounds.h"
#include "ir/support/error.h"
#include "ir/verifier.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

struct RootNest {
  const Stage* stage;
  Nest nest;
};

/// The launches, in order, without those whose results are only ever evaluated in caches.
std::vector<RootNest> needed_nests(const PlanIndex& index, const Machine& machine) {
  std::unordered_set<Buffer> needed;
  for (const Binding& binding : index.plan().bindings) needed.insert(binding.buffer);
  std::vector<RootNest> nests;
  for (auto stage = index.plan().stages.rbegin(); stage != index.plan().stages.rend(); ++stage) {
    const auto is_needed = [&](const Result& result) { return needed.contains(result.buffer); };
    if (stage->attachment || std::ranges::none_of(stage->results, is_needed)) continue;
    nests.push_back({&*stage, build_nest(index, *stage, machine.wave_size)});
    for (const Expr& read : loads_in(nests.back().nest.body)) needed.insert(read->buffer);
  }
  std::ranges::reverse(nests);
  return nests;
}

std::string identifier(const std::string& name, size_t number) {
  constexpr size_t longest = 32;
  std::string plain = name.substr(0, longest);
  std::ranges::replace_if(plain, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return fmt::format("kernel{}_{}", number, plain);
}

class Lowering {
 public:
  Lowering(const Plan& plan, const Machine& machine, const Assumptions& assumptions)
      : machine_(machine),
        sizes_(size_facts(plan, assumptions)),
        plan_(repack_operands(protect_in_place_inputs(specialise_sizes(plan, sizes_)), machine, assumptions)),
        program_{plan.signature, assumptions, sizes_.condition} {}

  Program run() {
    for (size_t n = 0; n < plan_.bindings.size(); ++n) bind_argument(n);
    for (const auto& [stage, nest] : needed_nests(PlanIndex(plan_), machine_)) {
      for (const Result& result : stage->results) allocate(result.buffer);
      for (const Buffer& buffer : nest.workspace) allocate(buffer);
      program_.launches.push_back(lower(*stage, nest));
    }
    verify(program_);
    return std::move(program_);
  }

 private:
  Launch lower(const Stage& stage, Nest nest) {
    check_block(nest, machine_);
    Launch launch = {.name = identifier(stage.name, program_.launches.size())};
    launch.recomputations = count_recomputation(nest);
    nest.body = expand_matrix_statements(nest, machine_);
    nest.body = gather_in_parts(nest.body, machine_);
    make_persistent(nest, machine_, stage.launch_per_step);
    std::vector<Buffer> rings;
    const auto producer = stage.launch_per_step ? std::nullopt : use_tma(nest, storage_, machine_, rings);
    launch.body = flatten_globals(nest.body, storage_);
    if (stage.launch_per_step) leave_steps_to_host(launch);
    require(map_to_grid(launch, nest, machine_, program_.assumptions.narrow_index));
    expand_tile_statements(launch);
    launch.body = prepare_register_loops(launch.body);
    launch.body = free_accumulators(launch.body, machine_);
    const Stmt rolled = launch.body = pipeline(launch.body, machine_, rings);
    launch.body = unroll(launch.body, machine_);
    launch.body = forward_stores(launch.body, nest, rings);
    launch.body = expand_all_reduce(launch, machine_);
    const StorageMap tiles = choose_layouts(launch, machine_);
    std::ranges::copy(explain_narrowing(rolled, tiles), std::back_inserter(launch.narrowings));
    launch.body = flatten_tiles(launch.body, tiles);
    for (Buffer& ring : rings) ring = tiles.contains(ring) ? tiles.at(ring).flat : nullptr;
    check_shared_memory(launch, tiles, rings, machine_);
    launch.body = combine_accesses(launch.body);
    launch.body = share_divisors(launch.body);
    launch.body = insert_barriers(launch.body, rings);
    if (producer) add_producer(launch, *producer);
    check_types(launch, machine_);
    choose_index_width(launch);
    connect_to_host(launch);
    return launch;
  }

  [[nodiscard]] Expr on_host(const Expr& e) const { return substitute(e, sizes_.original); }

  void require(const Expr& condition) { program_.condition = program_.condition && on_host(condition); }

  Buffer add_storage(const Buffer& tensor, Layout layout, BufferNode flat) {
    flat.name = tensor->name;
    flat.tensor = tensor->tensor;
    flat.dtype = tensor->dtype;
    flat.shape = {on_host(tensor->layout.size)};
    // What is known of the length in this variant decides how far a vector may reach.
    const int64_t unit = std::max<int64_t>(tensor->layout.size->congruence.divisor(), 1);
    flat.shape[0] = flat.shape[0] / unit * unit;
    return (storage_[tensor] = {make_buffer(std::move(flat)), std::move(layout)}).flat;
  }

  void bind_argument(size_t n) {
    Binding binding = plan_.bindings[n];
    const std::vector<Argument>& arguments = plan_.signature.arguments;
    if (const Buffer tensor = binding.buffer) {
      const bool packed = program_.assumptions.packed;
      for (size_t d = 0; !packed && d < tensor->shape.size(); ++d) {
        binding.strides.push_back(index_variable(fmt::format("{}_stride{}", tensor->name, d), {}));
      }
      const bool may_alias =
          arguments[n].in_place_of >= 0 || std::ranges::count(arguments, n, &Argument::in_place_of) > 0;
      binding.buffer = add_storage(
          tensor, packed ? tensor->layout : Layout::strided(tensor->shape, binding.strides),
          {.alignment = packed ? widest_access_bytes : size_of(tensor->dtype), .may_alias = may_alias});
    }
    program_.bindings.push_back(binding);
  }

  void allocate(const Buffer& tensor) {
    if (!storage_.contains(tensor)) program_.workspace.push_back(add_storage(tensor, tensor->layout, {}));
  }

  static void leave_steps_to_host(Launch& launch) {
    const auto* loop = as<For>(launch.body);
    if (loop == nullptr) return;  // nothing is left of it
    launch.step = loop->var;
    launch.steps = loop->extent;
    launch.body = Stmt(loop->body);
  }

  void choose_index_width(Launch& launch) {
    const std::optional<Expr> magnitude = index_magnitude(launch.body);
    const Expr fits = magnitude ? le(*magnitude, highest(i32).integer) : boolean(false);
    const bool is_narrow = is_true(fits) || (program_.assumptions.narrow_index && !is_false(fits));
    launch.index_bits = is_narrow ? 32 : 64;
    if (is_narrow) require(fits);
  }

  void connect_to_host(Launch& launch) const {
    launch.buffers = buffers_in(launch, Space::global);
    for_each_node(launch.body, [&](const Expr& e) {
      if (e->op != Op::Var) return;
      const bool is_scalar = std::ranges::count(program_.bindings, e, &Binding::scalar) > 0;
      if (is_scalar || is_size(e) || e == launch.step) launch.parameters.push_back({e, on_host(e)});
    });
    for (Expr& extent : launch.grid) extent = on_host(extent);
    launch.steps = on_host(launch.steps);
    for (Recomputation& work : launch.recomputations)
      work = {work.tensor, on_host(work.evaluated), on_host(work.needed)};
  }

  const Machine& machine_;
  SizeFacts sizes_;
  Plan plan_;
  Program program_;
  StorageMap storage_;
};

}  // namespace

std::vector<Assumptions> variants(const Plan& plan) {
  const Assumptions fastest, any_rows = {.aligned_rows = false}, huge = {.narrow_index = false};
  std::vector<Assumptions> list = {fastest};
  if (size_facts(plan, fastest).condition != size_facts(plan, any_rows).condition) list.push_back(any_rows);
  if (!plan.signature.sizes.empty()) list.push_back(huge);
  list.push_back({.packed = false, .aligned_rows = false, .narrow_index = false});
  return list;
}

Program lower(const Plan& plan, const Machine& machine, const Assumptions& assumptions) {
  try {
    return Lowering(plan, machine, assumptions).run();
  } catch (const Refusal& refusal) {
    throw BuildError(fmt::format("on {}, {}", machine.name, refusal.what()));
  }
}

}  // namespace lanewise::codegen
