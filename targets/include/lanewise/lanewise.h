#pragma once

// The whole language. Link lanewise::compiler.

#include "codegen/report/report.h"
#include "dsl/language/assignments.h"
#include "dsl/language/expr.h"
#include "dsl/language/fast.h"
#include "dsl/language/iterate.h"
#include "dsl/language/reducer.h"
#include "dsl/language/reductions.h"
#include "dsl/language/scan.h"
#include "dsl/language/scatter.h"
#include "dsl/language/tensor.h"
#include "dsl/ops/ops.h"
#include "dsl/schedule/schedule.h"
#include "lanewise/runtime.h"
#include "targets/build/build.h"
#include "targets/build/simulate.h"
#include "targets/tune/tune.h"
