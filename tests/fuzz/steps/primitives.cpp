#include "tests/fuzz/steps/primitives.h"

#include <algorithm>

namespace lanewise::fuzz {
namespace {

std::string with_slide(const std::string& primitive, bool slide) {
  return slide ? primitive + " slide" : primitive;
}

}  // namespace

template <class Apply>
bool Primitives::attempt(const std::string& primitive, const Tensors& tensors, const Loops& loops,
                         const Apply& apply) {
  const Action action = [apply](Schedule& s, const Tensors& t, const Loops& l) -> std::optional<Tensor> {
    if constexpr (std::is_same_v<decltype(apply(s, t, l)), Tensor>) {
      return apply(s, t, l);
    } else {
      apply(s, t, l);
      return std::nullopt;
    }
  };
  return session_.attempt(primitive, tensors, loops, action);
}

Loops Primitives::split(const Loop& loop, const std::vector<int64_t>& factors) {
  const auto apply = [factors](Schedule& s, auto&, auto& l) { s.split(l[0], factors); };
  return attempt("split", {}, {loop}, apply) ? session_.new_loops() : Loops{loop};
}

Loops Primitives::split(const Loop& loop) {
  std::vector<int64_t> factors(random_.one_of({2, 2, 2, 3}));
  for (int64_t& factor : factors) factor = random_.one_of({1, 2, 2, 3, 4, 4, 5, 7, 8, 16});
  if (random_.percent(95)) factors[random_.percent(70) ? 0 : random_.below(factors.size())] = infer;
  return split(loop, factors);
}

std::optional<Loop> Primitives::fuse(const Loops& loops) {
  if (!attempt("fuse", {}, loops, [](Schedule& s, auto&, auto& l) { s.fuse(l); })) return std::nullopt;
  return session_.new_loops().at(0);
}

void Primitives::reorder(const Loops& loops) {
  attempt("reorder", {}, loops, [](Schedule& s, auto&, auto& l) { s.reorder(l); });
}

void Primitives::unroll(const Loop& loop) {
  attempt("unroll", {}, {loop}, [](Schedule& s, auto&, auto& l) { s.unroll(l[0]); });
}

void Primitives::vectorize(const Loop& loop) {
  attempt("vectorize", {}, {loop}, [](Schedule& s, auto&, auto& l) { s.vectorize(l[0]); });
}

void Primitives::bind(const Loop& loop, ThreadAxis axis) {
  const char* name = is_block_axis(axis) ? "bind_thread block"
                     : axis < lane       ? "bind_thread thread"
                                         : "bind_thread wave";
  attempt(name, {}, {loop}, [axis](Schedule& s, auto&, auto& l) { s.bind_thread(l[0], axis); });
}

void Primitives::persistent(const Loop& loop) {
  const int cluster = random_.one_of({1, 1, 2});
  attempt("persistent", {}, {loop}, [=](Schedule& s, auto&, auto& l) { s.persistent(l[0], {cluster}); });
}

void Primitives::tensorize(const Loop& loop) {
  tensorize(loop, random_.one_of({Precision::tf32, Precision::split}));
}

void Primitives::tensorize(const Loop& loop, Precision precision) {
  attempt("tensorize", {}, {loop}, [=](Schedule& s, auto&, auto& l) { s.tensorize(l[0], {precision}); });
}

void Primitives::pipeline(const Loop& loop) {
  const int buffers = random_.one_of({2, 2, 2, 3, 4});
  attempt("pipeline", {}, {loop}, [buffers](Schedule& s, auto&, auto& l) { s.pipeline(l[0], buffers); });
}

std::optional<Tensor> Primitives::cache_shared(const Tensor& tensor, const Loop& at) {
  SharedCacheOptions options = {.slide = random_.percent(20)};
  if (random_.percent(35)) options.order = random_.permutation(tensor.shape().size());
  if (random_.percent(35))
    options.layout = random_.one_of({plain, padded(1), padded(4), swizzled(1), swizzled(4)});
  return cache_shared(tensor, at, options);
}

std::optional<Tensor> Primitives::cache_shared(const Tensor& tensor, const Loop& at,
                                               const SharedCacheOptions& options) {
  const auto apply = [options](Schedule& s, auto& t, auto& l) { return s.cache_shared(t[0], l[0], options); };
  if (!attempt(with_slide("cache_shared", options.slide), {tensor}, {at}, apply)) return std::nullopt;
  return session_.new_tensor();
}

std::optional<Tensor> Primitives::cache_local(const Tensor& tensor, const Loop& at) {
  const LocalCacheOptions options = {.slide = random_.percent(15)};
  const auto apply = [options](Schedule& s, auto& t, auto& l) { return s.cache_local(t[0], l[0], options); };
  if (!attempt(with_slide("cache_local", options.slide), {tensor}, {at}, apply)) return std::nullopt;
  return session_.new_tensor();
}

void Primitives::cache_write(const Tensor& tensor, const Loop& at) {
  const CacheWriteOptions options = {.scope = random_.one_of({local, shared})};
  attempt("cache_write " + std::string(name_of(options.scope)), {tensor}, {at},
          [options](Schedule& s, auto& t, auto& l) { s.cache_write(t[0], l[0], options); });
}

bool Primitives::compute_at(const Tensor& tensor, const Loop& at) {
  ComputeAtOptions options = {.slide = random_.percent(30)};
  if (random_.percent(25)) options.scope = random_.one_of({local, shared});
  return compute_at(tensor, at, options);
}

bool Primitives::compute_at(const Tensor& tensor, const Loop& at, const ComputeAtOptions& options) {
  return attempt(with_slide("compute_at", options.slide), {tensor}, {at},
                 [options](Schedule& s, auto& t, auto& l) { s.compute_at(t[0], l[0], options); });
}

bool Primitives::compute_with(const Tensor& tensor, const Loop& at) {
  return attempt("compute_with", {tensor}, {at},
                 [](Schedule& s, auto& t, auto& l) { s.compute_with(t[0], l[0]); });
}

bool Primitives::clone_in(const Tensor& tensor, const Tensor& reader) {
  return attempt("clone_in", {tensor, reader}, {},
                 [](Schedule& s, auto& t, auto&) { return s.clone_in(t[0], t[1]); });
}

void Primitives::overlap(const Tensor& tensor) {
  attempt("overlap", {tensor}, {}, [](Schedule& s, auto& t, auto&) { s.overlap(t[0]); });
}

bool Primitives::reverse_compute_at(const Tensor& tensor, const Loop& at) {
  return attempt("reverse_compute_at", {tensor}, {at},
                 [](Schedule& s, auto& t, auto& l) { s.reverse_compute_at(t[0], l[0]); });
}

bool Primitives::compute_inline(const Tensor& tensor) {
  return attempt("compute_inline", {tensor}, {}, [](Schedule& s, auto& t, auto&) { s.compute_inline(t[0]); });
}

bool Primitives::reverse_compute_inline(const Tensor& tensor) {
  return attempt("reverse_compute_inline", {tensor}, {},
                 [](Schedule& s, auto& t, auto&) { s.reverse_compute_inline(t[0]); });
}

bool Primitives::rfactor(const Loop& loop) {
  return attempt("rfactor", {}, {loop}, [](Schedule& s, auto&, auto& l) { return s.rfactor(l[0]); });
}

void Primitives::extract_reduction(const Tensor& tensor) {
  const int number = random_.one_of({0, 0, 0, 1});
  attempt("extract_reduction", {tensor}, {},
          [number](Schedule& s, auto& t, auto&) { return s.extract_reduction(t[0], number); });
}

void Primitives::rewrite_reduction(const Tensor& stage, const Tensor& operand) {
  const Loops loops = session_.schedule().loops(stage);
  const int count = random_.one_of({1, 3, 16});
  Loops some = random_.shuffled(loops);
  some.resize(some.size() - random_.below(2));
  const std::vector<std::function<void()>> choices = {
      [&] { attempt("rebase", {}, {loops.back()}, [](Schedule& s, auto&, auto& l) { s.rebase(l[0]); }); },
      [&] { attempt("compress", {}, {loops.back()}, [](Schedule& s, auto&, auto& l) { s.compress(l[0]); }); },
      [&] {
        attempt("inline_reduction", {operand}, {},
                [](Schedule& s, auto& t, auto&) { s.inline_reduction(t[0]); });
      },
      [&] { attempt("fuse_sums", {stage}, {}, [](Schedule& s, auto& t, auto&) { s.fuse_sums(t[0]); }); },
      [&] {
        attempt("compute_root", {operand}, {}, [](Schedule& s, auto& t, auto&) { s.compute_root(t[0]); });
      },
      [&] {
        attempt("reindex", {operand}, some, [](Schedule& s, auto& t, auto& l) { return s.reindex(t[0], l); });
      },
      [&] {
        attempt("balance", {}, {loops.back()},
                [count](Schedule& s, auto&, auto& l) { return s.balance(l[0], count); });
      },
      [&] {
        attempt("split_dimension", {}, {loops[0]},
                [count](Schedule& s, auto&, auto& l) { return s.split_dimension(l[0], count); });
      },
      [&] {
        attempt("group_rows", {}, {loops[0]},
                [count](Schedule& s, auto&, auto& l) { return s.group_rows(l[0], count); });
      }};
  random_.one_of(choices)();
}

void Primitives::anything() {
  const Tensor stage = random_.one_of(session_.schedule().stages());
  const Tensor tensor = random_.one_of(session_.tensors());
  const Loops loops = session_.schedule().loops(stage);
  if (loops.empty()) return;
  const int place = random_.below(loops.size());
  const Loop& loop = loops[place];
  const auto neighbours = std::min<ptrdiff_t>(std::ssize(loops) - place, random_.one_of({2, 2, 3}));
  const std::vector<std::function<void()>> choices = {
      [&] { split(loop); },
      [&] { split(loop); },
      [&] {
        if (neighbours > 1) fuse(Loops(loops.begin() + place, loops.begin() + place + neighbours));
      },
      [&] { reorder(random_.shuffled(Loops(loops.begin() + place / 2, loops.end()))); },
      [&] { unroll(loop); },
      [&] { attempt("reverse", {}, {loop}, [](Schedule& s, auto&, auto& l) { s.reverse(l[0]); }); },
      [&] { vectorize(random_.percent(60) ? loops.back() : loop); },
      [&] { bind(loop, static_cast<ThreadAxis>(random_.below(static_cast<int>(warpgroup) + 1))); },
      [&] { bind(loop, random_.one_of({block_x, thread_x, thread_y})); },
      [&] { cache_shared(tensor, loop); },
      [&] { cache_local(tensor, loop); },
      [&] { cache_write(stage, loop); },
      [&] { pipeline(loop); },
      [&] { persistent(loop); },
      [&] { compute_at(tensor, loop); },
      [&] { reverse_compute_at(tensor, loop); },
      [&] { random_.percent(50) ? compute_inline(stage) : reverse_compute_inline(stage); },
      [&] { compute_with(tensor, loop); },
      [&] { random_.percent(70) ? static_cast<void>(clone_in(tensor, stage)) : overlap(stage); },
      [&] { random_.percent(50) ? extract_reduction(stage) : rewrite_reduction(stage, tensor); },
      [&] { rfactor(loop); }};
  random_.one_of(choices)();
}

}  // namespace lanewise::fuzz
