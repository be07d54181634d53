// compute_at, overlap, clone_in, compute_inline, reverse_compute_at and reverse_compute_inline.
#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/size_checks.h"
#include "dsl/schedule/edit.h"
#include "dsl/schedule/reduce_across_sequences.h"
#include "dsl/schedule/stage_edits.h"
#include "ir/plan/cooperation.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using dsl::Edit;
using ir::Refusal;
using ir::Stage;

void require_internal(const Edit& edit, const Stage& stage) {
  for (const ir::Result& result : stage.results) {
    if (!ir::must_be_stored(edit.plan(), result.buffer)) continue;
    if (!ir::is_argument(edit.plan(), result.buffer))
      throw Refusal(
          fmt::format("{} carries the state of an iterate from step to step, so all of it must be stored",
                      result.buffer->name));
    throw Refusal(
        fmt::format("{} is an output, so all of it must be stored; to fuse it with its producer, use "
                    "reverse_compute_inline",
                    result.buffer->name));
  }
}

/// Checks that a stage is a plain formula that nothing hangs on, and retires its loops.
void dissolve(Edit& edit, const Stage& stage, const std::string& fate) {
  if (!ir::is_elementwise(stage)) {
    const bool has_several = stage.results.size() > 1 && !ir::ordered_axis(stage);
    throw Refusal(fmt::format("{} is {}, not a formula for each element; use compute_at", stage.name,
                              has_several                       ? "computed with other tensors"
                              : ir::kind_of(stage) == "compute" ? "a reduction"
                                                                : fmt::format("a {}", ir::kind_of(stage))));
  }
  edit.dissolve(stage, fate);
}

/// Where the consumer's axes are the producer's: if every read of the producer pairs them off in the same
/// way.
std::optional<ir::Substitution> match_axes(const Stage& consumer, const Stage& producer) {
  std::optional<ir::Substitution> match;
  for (const ir::Expr& read : ir::loads_in(consumer)) {
    const auto result = std::ranges::find(producer.results, read->buffer, &ir::Result::buffer);
    if (result == producer.results.end()) continue;
    if (result->scatter) return std::nullopt;
    const ir::Substitution pairs = ir::zip(read->indices(), result->indices);
    const auto is_paired = [&](const ir::Axis& axis) {
      return pairs.contains(axis.var) && pairs.at(axis.var)->op == ir::Op::Var &&
             pairs.at(axis.var)->var->extent == axis.extent;
    };
    if (consumer.axes.size() != result->indices.size() || !std::ranges::all_of(consumer.axes, is_paired) ||
        (match && pairs != *match)) {
      return std::nullopt;
    }
    match = pairs;
  }
  return match;
}

/// Makes an elementwise consumer a further result of its producer. A scan takes a scatter too.
void merge_into_producer(Edit& edit, size_t consumer_index, size_t producer_index) {
  std::vector<Stage>& stages = edit.stages();
  const Stage consumer = stages[consumer_index];
  Stage& producer = stages[producer_index];
  const auto axes = producer_index < consumer_index ? match_axes(consumer, producer) : std::nullopt;
  if (!axes) {
    throw Refusal(
        fmt::format("{} must read each element of {} for exactly one of its own, at its own indices; use "
                    "compute_at on {}",
                    consumer.name, producer.name, producer.name));
  }
  if (producer.attachment || consumer.attachment || (ir::ordered_axis(producer) && !producer.scan)) {
    throw Refusal(fmt::format("{} and {} must each be a launch of its own, and no recurrence", producer.name,
                              consumer.name));
  }
  ir::check_run_together(edit.plan(), producer_index, consumer_index);
  const std::string fate = "now shares the loops of " + producer.name;
  const bool joins_scan = producer.scan && ir::scatters(consumer) && !consumer.scan && !consumer.write_cache;
  joins_scan ? edit.dissolve(consumer, fate) : dissolve(edit, consumer, fate);
  const auto between = std::span(stages).subspan(producer_index + 1, consumer_index - producer_index - 1);
  const auto needed =
      std::ranges::find_if(between, [&](const Stage& other) { return ir::reads(consumer, other); });
  if (needed != between.end() &&
      std::ranges::any_of(between, [&](const Stage& other) { return ir::reads(other, producer); })) {
    throw Refusal(fmt::format("{} also reads {}, which is computed after {}", consumer.name, needed->name,
                              producer.name));
  }

  ir::Substitution values;
  for (const ir::Result& result : producer.results)
    values[ir::load(result.buffer, result.indices)] = result.value;
  const size_t earlier = producer.results.size();
  const auto merged = [&](const ir::Expr& e) {
    return dsl::checked(ir::substitute(ir::substitute(e, *axes), values)).node();
  };
  for (ir::Result result : ir::map_expressions(consumer, merged).results) {
    if (!result.scatter) result.indices = ir::substitute(result.indices, *axes);
    producer.results.push_back(std::move(result));
  }
  const ir::Result own = producer.results[earlier];
  const bool has_every_axis = consumer.axes.size() >= ir::rank_of(producer);
  std::vector<ir::Result> kept = producer.results;  // a copy, since `reads_it` looks at the producer too
  std::erase_if(kept, [&](const ir::Result& result) {
    const auto reads_it = [&](const Stage& other) {
      return &other != &stages[consumer_index] && ir::reads(other, result.buffer);
    };
    if (ir::produces(consumer, result.buffer) ||
        (!has_every_axis && result.buffer == producer.results[0].buffer) ||
        std::ranges::any_of(stages, reads_it) || ir::must_be_stored(edit.plan(), result.buffer)) {
      return false;
    }
    const Tensor gone(result.buffer);
    if (std::ranges::count(edit.state().tensors, gone, &dsl::TensorRecord::tensor) > 0) {
      edit.retire(gone, "", dsl::find_tensor(edit.state(), Tensor(own.buffer)));
    }
    return true;
  });
  // The first result stands for the stage, so it cannot be a companion's.
  if (has_every_axis && kept[0].buffer != producer.results[0].buffer && !producer.companions.empty())
    std::ranges::rotate(kept, kept.end() - 1);
  producer.results = std::move(kept);
  edit.recheck(producer);
  if (needed != between.end()) std::swap(producer, stages[consumer_index]);
  stages.erase(stages.begin() +
               static_cast<ptrdiff_t>(needed != between.end() ? producer_index : consumer_index));
}

}  // namespace

void Schedule::compute_at(const Tensor& tensor, const Loop& at, const ComputeAtOptions& options) {
  Edit::apply(state_, "compute_at", {tensor}, {at}, [&](Edit& edit) {
    const size_t index = dsl::find_stage(edit.state(), tensor),
                 host_index = dsl::find_loop(edit.state(), at).stage;
    const Stage& host = edit.schedule(host_index);
    Stage& stage = edit.stage(index);
    const std::string unread = fmt::format("nothing under {} reads {}", at.name, tensor.name());
    if (host_index <= index) throw Refusal(unread + "; choose a loop of a stage that reads it");
    require_internal(edit, stage);
    if (options.scope == Space::global) throw Refusal("the scope is local or shared");
    if (stage.write_cache)
      throw Refusal(fmt::format("{} has a write cache, which an attached stage has no use for", stage.name));
    if (stage.launch_per_step || (options.slide && ir::runs_on_host(host, at.id))) {
      throw Refusal(fmt::format("each step of {} is a launch of its own",
                                stage.launch_per_step ? stage.name : host.name));
    }
    if (ir::scatters(stage))
      throw Refusal(
          fmt::format("{} is a scatter, so any of its points may write what is read there", stage.name));
    for (const ir::Result& result : stage.results) {
      if (result.indices != ir::spatial_variables(stage)) {
        throw Refusal(fmt::format("{} was fused with {} in another order of dimensions", result.buffer->name,
                                  stage.name));
      }
      edit.recheck_readers(result.buffer);
    }
    stage.attachment = {at.id, options.scope, options.slide};
    edit.expect_tile(stage.results[0].buffer, unread);
    edit.step().word = options.scope ? name_of(*options.scope) : "";
    edit.step().slide = options.slide;
  });
}

void Schedule::overlap(const Tensor& tensor) {
  Edit::apply(state_, "overlap", {tensor}, {}, [&](Edit& edit) {
    Stage& stage = edit.schedule(dsl::find_stage(edit.state(), tensor));
    if (!stage.attachment || !ir::is_tensorized(stage)) {
      throw Refusal(fmt::format(
          "only a product that matrix instructions compute in another stage's loop can run beside it; "
          "use {} on {} first",
          stage.attachment ? "tensorize" : "compute_at", stage.name));
    }
    stage.overlaps = true;
  });
}

Tensor Schedule::clone_in(const Tensor& tensor, const Tensor& reader) {
  Tensor clone = tensor;
  Edit::apply(state_, "clone_in", {tensor, reader}, {}, [&](Edit& edit) {
    const size_t index = dsl::find_stage(edit.state(), tensor),
                 reader_index = dsl::find_stage(edit.state(), reader);
    Stage stage = edit.plan().stages[index];
    const ir::Buffer original = stage.results[0].buffer;
    if (stage.touched || stage.attachment || stage.results.size() > 1 || !stage.companions.empty() ||
        ir::ordered_axis(stage) || ir::scatters(stage) || ir::is_state(edit.plan(), original))
      throw Refusal(fmt::format(
          "{} must be a stage of its own that no step has changed, and no recurrence, scan, scatter or state",
          tensor.name()));
    if (!ir::reads(edit.plan().stages[reader_index], original))
      throw Refusal(fmt::format("{} does not read {}", reader.name(), tensor.name()));
    dsl::check_is_silent(stage);
    stage.name = fmt::format("{}_in_{}", stage.name, reader.name());
    const ir::Buffer copy = stage.results[0].buffer =
        ir::make_buffer({.name = stage.name, .dtype = original->dtype, .shape = original->shape});
    ir::Rewriter read_copy([&](const ir::Expr& e) {
      return e->buffer == original
                 ? ir::load(copy, {e->indices().begin(), e->indices().end()}, e->predicate())
                 : e;
    });
    Stage& changed = edit.stages()[reader_index];
    changed = ir::map_expressions(changed, [&](const ir::Expr& e) { return read_copy(e); });
    edit.recheck(changed);
    clone = edit.insert_stage(std::move(stage), index + 1);
  });
  return clone;
}

void Schedule::compute_inline(const Tensor& tensor) {
  Edit::apply(state_, "compute_inline", {tensor}, {}, [&](Edit& edit) {
    const size_t index = dsl::find_stage(edit.state(), tensor);
    const Stage stage = edit.plan().stages[index];
    const ir::Buffer& buffer = stage.results[0].buffer;
    require_internal(edit, stage);
    dissolve(edit, stage, "was inlined");
    if (std::ranges::count(edit.plan().caches, buffer, &ir::Cache::source) > 0)
      throw Refusal(fmt::format("{} is cached, and the cache already evaluates it", stage.name));
    for (size_t reader = index + 1; reader < edit.plan().stages.size(); ++reader) {
      if (ir::reads(edit.plan().stages[reader], buffer))
        edit.stage(reader) = dsl::with_inlined(edit.plan().stages[reader], stage);
    }
    edit.remove_stage(index);
    edit.retire(Tensor(buffer), "it was inlined");
  });
}

void Schedule::compute_root(const Tensor& tensor) {
  Edit::apply(state_, "compute_root", {tensor}, {}, [&](Edit& edit) {
    Stage& stage = edit.stage(dsl::find_stage(edit.state(), tensor));
    if (stage.attachment)
      throw Refusal(fmt::format("{} is already attached in another stage's loops", stage.name));
    stage.is_stored = true;
  });
}

void Schedule::reverse_compute_at(const Tensor& tensor, const Loop& at) {
  Edit::apply(state_, "reverse_compute_at", {tensor}, {at}, [&](Edit& edit) {
    const auto [producer, position] = dsl::find_loop(edit.state(), at);
    for (const ir::PlannedLoop& loop : std::span(edit.schedule(producer).loops).first(position + 1)) {
      if (!ir::is_reduction(loop)) continue;
      throw Refusal(fmt::format("{} is not finished inside the reduction {}; choose a loop outside it",
                                edit.plan().stages[producer].name, loop.name));
    }
    merge_into_producer(edit, dsl::find_stage(edit.state(), tensor), producer);
  });
}

void Schedule::reverse_compute_inline(const Tensor& tensor) {
  Edit::apply(state_, "reverse_compute_inline", {tensor}, {}, [&](Edit& edit) {
    const size_t consumer = dsl::find_stage(edit.state(), tensor);
    const std::vector<Stage>& stages = edit.plan().stages;
    std::optional<size_t> chosen;
    for (size_t producer = consumer; producer-- > 0;) {
      if (ir::ordered_axis(stages[producer]) && dsl::reduce_across_sequences(edit, consumer, producer))
        return;
      if ((stages[producer].scan || !ir::scatters(stages[consumer])) &&
          match_axes(stages[consumer], stages[producer]))
        return merge_into_producer(edit, consumer, producer);
      if (!chosen && ir::reads(stages[consumer], stages[producer])) chosen = producer;
    }
    if (!chosen) throw Refusal(fmt::format("{} reads no compute that it could join", tensor.name()));
    merge_into_producer(edit, consumer, *chosen);  // refuses, and says why
  });
}

}  // namespace lanewise
