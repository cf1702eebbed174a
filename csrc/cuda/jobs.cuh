// The three sums of a plan. Each queues its passes, and has a source file of its own.
#pragma once

#include "api.h"
#include "launch.cuh"

namespace kan::gpu {

void sum_outputs(const Device& device, const Plan& plan, const Call& call,
                 const Address* results);  // (rows, outputs) per channel

void sum_inputs(const Device& device, const Plan& plan, const Call& call,
                const Address* results);  // (rows, inputs) per sum

void sum_weights(const Device& device, const Plan& plan, const Call& call,
                 const Address* results,  // shaped as the weights that are present
                 const Allocate& allocate);

}  // namespace kan::gpu
