#pragma once

// The library, as docs/library.md describes it.
#include <shale/data/row_source.h>
#include <shale/engine/optimizers.h>
#include <shale/launcher/config_yaml.h>
#include <shale/launcher/fsdp.h>
#include <shale/launcher/program.h>
#include <shale/models/config_fields.h>
#include <shale/nn/attention.h>
#include <shale/nn/embedding.h>
#include <shale/nn/head.h>
#include <shale/nn/layer_norm.h>
#include <shale/nn/linear.h>
#include <shale/nn/ops/activations.h>
#include <shale/nn/ops/arithmetic.h>
#include <shale/nn/ops/losses.h>
#include <shale/nn/ops/matmul.h>
#include <shale/nn/ops/reductions.h>
#include <shale/nn/ops/rows.h>
#include <shale/nn/ops/shapes.h>
#include <shale/nn/own_unit.h>
#include <shale/nn/sparse_embedding.h>
#include <shale/nn/swiglu.h>
#include <shale/runtime/device.h>
