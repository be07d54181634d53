// An index that comes from data, but cannot change within a tile.
#include "lanewise/lanewise.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;

struct Rows {
  Tensor table = placeholder({7, 24}, f32, "table"), row = placeholder({5}, i32, "row");
  Tensor Y = compute({5, 24}, [this](Expr t, Expr e) { return table(clamp(row(t), 0, 6), 23 - e); }, "Y");
  Schedule s = Schedule({table, row, Y});
};

TEST(FixedLoads, ATileHoldsOnlyTheRowThatDataChose) {
  for (const Space space : {shared, local}) {
    Rows rows;
    const auto [t, e] = rows.s.loops<2>(rows.Y);
    rows.s.bind_thread(rows.s.split(e, 4)[0], thread_x);
    space == shared ? rows.s.cache_shared(rows.table, t) : rows.s.cache_local(rows.table, t);
    rows.s.pipeline(t, 3);
    EXPECT_THAT(rows.s.str(),
                HasSubstr(space == shared ? "table_shared: f32[1, 24]" : "table_local: f32[1, 4]"));
    expect_correct(rows.s);
  }
}

TEST(FixedLoads, AnIndexThatVariesInTheTileStillTakesEveryRow) {
  Rows rows;
  const auto [outer, inner] = rows.s.split(rows.s.loops(rows.Y)[0], 2);
  expect_error<ScheduleError>([&, at = outer] { rows.s.cache_local(rows.table, at); }, {"depends on data"});
  rows.s.cache_shared(rows.table, outer);
  EXPECT_THAT(rows.s.str(), HasSubstr("table_shared: f32[7, 24]"));
  expect_correct(rows.s);
}

TEST(FixedLoads, WhatTheLaunchWritesIsNotFixed) {
  const Tensor next = placeholder({6}, i32, "next");
  const Tensor path = recurrence(
      {9}, i32, [&](const Tensor& self, Expr t) { return select(t > 0, next(clamp(self(t - 1), 0, 5)), 0); },
      "path");
  Schedule s({next, path});
  s.cache_shared(next, s.loops(path)[0]);
  s.pipeline(s.loops(path)[0], 2);
  EXPECT_THAT(s.str(), HasSubstr("next_shared: i32[8]"));
  expect_correct(s);
}

}  // namespace
}  // namespace lanewise::testing
