// An event loop whose optimised turn has `heavy` inlined through `step`, and `light` inlined directly. Each turn ends
// with the syscall `access`. Run it with --allow-natives-syntax.

const fs = require("fs");
const { imul } = Math;

function heavy(x, steps) {
  for (let i = 0; i < steps; i++) x = (imul(x, x) + 1) | 0;
  return x;
}

function light(x, steps) {
  for (let i = 0; i < steps; i++) x = (imul(x, x) + 3) | 0;
  return x;
}

const step = (x, steps) => heavy(x, 3 * steps);

function turn(x, steps) {
  return light(step(x, steps), steps);
}

let state = 1;
function repeat() {
  state = turn(state, 500000);
  fs.existsSync("/");
  setImmediate(repeat);
}

// The first output and the end of the script can discard optimised code, so `turn` is optimised after both.
console.log("ready");
setImmediate(() => {
  for (const part of [heavy, light, step, turn]) %PrepareFunctionForOptimization(part);
  for (let i = 0; i < 100; i++) state = turn(state, 10);
  %OptimizeFunctionOnNextCall(turn);
  repeat();
});
