// An event loop whose turns call `first` and then `second`. The knobs and counts are those of shapes/knobs.h, and each
// turn ends with the syscall `access`.

const fs = require("fs");
const readline = require("readline");

let faster = [0, 0];
let [units, time, sink] = [0, 0n, 1];

function first(steps) {
  let x = sink;
  for (let i = 0; i < steps; i++) x = (Math.imul(x, x) + 1) | 0;
  return x;
}

function second(steps) {
  let x = sink;
  for (let i = 0; i < steps; i++) x = (Math.imul(x, x) + 3) | 0;
  return x;
}

function turn() {
  sink = first(24000 * (100 - faster[0]));
  sink = second(8000 * (100 - faster[1]));
  fs.accessSync("/");
  time = process.hrtime.bigint();
  if (++units === 20) console.log("ready");
  setImmediate(turn);
}

const input = readline.createInterface({ input: process.stdin });
input.on("close", () => process.exit(0));
input.on("line", (line) => {
  if (line) faster = line.split(" ").map(Number);
  console.log(`${units} ${time} 0`);
});
turn();
