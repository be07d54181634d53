#include "codegen/lower/pass_table.h"

#include <algorithm>
#include <utility>

#include "codegen/lower/machine_limits.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr PlanPass on_plan[] = {
    {"specialise_sizes", [](Plan plan, const Machine&, const Assumptions&,
                            const SizeFacts& sizes) { return specialise_sizes(std::move(plan), sizes); }},
    {"protect_in_place_inputs", [](Plan plan, const Machine&, const Assumptions&,
                                   const SizeFacts&) { return protect_in_place_inputs(std::move(plan)); }},
    {"forbid_waiting_blocks",
     [](Plan plan, const Machine& machine, const Assumptions&, const SizeFacts&) {
       return forbid_waiting_blocks(std::move(plan), machine);
     }},
    {"repack_operands",
     [](Plan plan, const Machine& machine, const Assumptions& assumptions, const SizeFacts&) {
       return repack_operands(std::move(plan), machine, assumptions);
     }},
    {"shorten_score_functions", [](Plan plan, const Machine&, const Assumptions&,
                                   const SizeFacts&) { return shorten_score_functions(std::move(plan)); }},
    {"bound_data_masks", [](Plan plan, const Machine&, const Assumptions&,
                            const SizeFacts&) { return bound_data_masks(std::move(plan)); }},
};

bool steps_are_launches(const Stage& stage) {
  return !stage.loops.empty() && runs_on_host(stage, stage.loops[0].id);
}

/// The outermost loop of a recurrence whose steps are launches.
void leave_steps_to_host(LaunchLowering& l) {
  const auto* loop = as<For>(l.launch.body);
  if (!steps_are_launches(l.stage) || loop == nullptr) return;  // nothing may be left of it
  l.launch.step = loop->var;
  l.launch.steps = loop->extent;
  l.launch.body = Stmt(loop->body);
}

void lay_out_tiles(LaunchLowering& l) {
  l.tiles = choose_layouts(l.launch, l.machine);
  // The report takes the first note on an access, and a vectorized loop's is the more exact.
  const std::vector<Narrowing> notes = explain_narrowing(l.rolled, l.tiles);
  l.launch.narrowings.insert(l.launch.narrowings.begin(), notes.begin(), notes.end());
  l.launch.body = flatten_tiles(l.launch.body, l.tiles);
  for (Buffer& ring : l.rings) ring = l.tiles.contains(ring) ? l.tiles.at(ring).flat : nullptr;
}

void choose_index_width(LaunchLowering& l) {
  const std::optional<Expr> magnitude = index_magnitude(l.launch.body);
  const Expr fits = magnitude ? le(*magnitude, highest(i32).integer) : boolean(false);
  const bool is_narrow = is_true(fits) || (l.assumptions.narrow_index && !is_false(fits));
  l.launch.index_bits = is_narrow ? 32 : 64;
  if (is_narrow) l.conditions.push_back(fits);
}

using L = LaunchLowering&;

constexpr LaunchPass on_launch[] = {
    {"check_block", [](L l) { check_block(l.nest, l.machine); }},
    {"count_recomputation", [](L l) { l.launch.recomputations = count_recomputation(l.nest); }},
    {"explain_matrix_units",
     [](L l) { l.launch.fall_backs = explain_matrix_units(l.plan, l.stage, l.machine); }},

    {"explain_unskipped_tiles",
     [](L l) {
       std::ranges::copy(explain_unskipped_tiles(l.plan, l.stage), std::back_inserter(l.launch.fall_backs));
     }},
    // Tiles, and statements that a wave or a block runs together.
    {"skip_masked_trips", [](L l) { l.launch.body = skip_masked_trips(l.launch.body); }},
    {"clear_masked_rows", [](L l) { l.launch.body = clear_masked_rows(l.launch.body, l.nest); }},
    {"drop_needless_masks", [](L l) { l.launch.body = drop_needless_masks(l.launch.body, l.nest); }},
    {"guard_masked_products",
     [](L l) { l.launch.body = guard_masked_products(l.launch.body, l.nest, l.machine); }},
    {"load_vectors_ahead", [](L l) { l.launch.body = load_vectors_ahead(l.launch.body); }},
    {"expand_matrix_statements",
     [](L l) {
       l.launch.body = expand_matrix_statements(l.launch.body, l.nest, l.machine, l.launch.fall_backs);
     }},
    {"subtile_epilogue", [](L l) { l.launch.body = subtile_epilogue(l.launch.body, l.machine); }},
    {"make_persistent",
     [](L l) {
       l.launch.body = make_persistent(l.launch.body, l.nest, l.machine, steps_are_launches(l.stage));
     }},
    {"use_tma", [](L l) { l.producer = use_tma(l.launch, l.nest, l.tensors, l.machine, l.rings); }},
    {"explain_odd_rows",
     [](L l) {
       std::ranges::copy(explain_odd_rows(l.launch.body), std::back_inserter(l.launch.narrowings));
     }},
    {"flatten_globals", [](L l) { l.launch.body = flatten_globals(l.launch.body, l.tensors); }},
    {"leave_steps_to_host", leave_steps_to_host},
    {"map_to_grid",
     [](L l) {
       l.conditions.push_back(map_to_grid(l.launch, l.nest, l.machine, l.assumptions.narrow_index));
     }},
    {"take_tickets", [](L l) { take_tickets(l.launch, l.nest, l.tensors); }},
    {"expand_copies", [](L l) { expand_copies(l.launch); }},

    // The loops of one thread.
    {"prepare_register_loops", [](L l) { l.launch.body = prepare_register_loops(l.launch.body); }},
    {"free_accumulators", [](L l) { l.launch.body = free_accumulators(l.launch.body, l.machine); }},
    {"pipeline", [](L l) { pipeline(l.launch, l.producer, l.machine, l.rings); }},
    {"hoist_fixed_loads",
     [](L l) {
       if (l.producer) l.launch.body = hoist_fixed_loads(l.launch.body);
     }},
    {"unroll", [](L l) { l.rolled = std::exchange(l.launch.body, unroll(l.launch.body, l.machine)); }},

    // Straight-line code.
    {"forward_stores", [](L l) { l.launch.body = forward_stores(l.launch.body, l.nest, l.rings); }},
    {"expand_all_reduce", [](L l) { l.launch.body = expand_all_reduce(l.launch, l.machine); }},
    {"lay_out_tiles", lay_out_tiles},
    {"combine_accesses", [](L l) { l.launch.body = combine_accesses(l.launch.body); }},
    {"share_divisors", [](L l) { l.launch.body = share_divisors(l.launch.body); }},
    // Lifetimes hold only once no pass will join a read of one tile to a write of another.
    {"overlap_tiles", [](L l) { overlap_tiles(l.launch, l.machine); }},
    {"check_shared_memory", [](L l) { check_shared_memory(l.launch, l.tiles, l.rings, l.machine); }},
    {"insert_barriers", [](L l) { l.launch.body = insert_barriers(l.launch, l.rings); }},
    {"split_wide_block", [](L l) { l.launch.body = split_wide_block(l.launch); }},
    {"add_producer",
     [](L l) {
       if (l.producer) add_producer(l.launch, *l.producer);
     }},
    {"check_types", [](L l) { check_types(l.launch, l.machine); }},
    {"choose_index_width", choose_index_width},
    {"unroll_rings", [](L l) { l.launch.body = unroll_rings(l.launch.body, l.machine); }},
};

}  // namespace

std::span<const PlanPass> plan_passes() { return on_plan; }

std::span<const LaunchPass> launch_passes() { return on_launch; }

}  // namespace lanewise::codegen
