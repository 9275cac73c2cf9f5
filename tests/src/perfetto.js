// Runs Perfetto's trace processor, which is built for a browser's worker, on the requests on standard input.
// Usage: node perfetto.js FOLDER, where FOLDER holds engine_bundle.js and the WebAssembly that it loads.

const fs = require("node:fs");
const vm = require("node:vm");

process.chdir(process.argv[2]);

class XMLHttpRequest {
  /** @param {string} _method @param {string} file */
  open(_method, file) {
    this.response = fs.readFileSync(file);
  }
  send() {}
}

const self = { location: { href: "engine_bundle.js" } };
const browser = { self, WorkerGlobalScope: class {}, XMLHttpRequest, Uint8Array, TextDecoder, performance, crypto };
const context = { ...browser, console: new console.Console(process.stderr) };
vm.runInNewContext(fs.readFileSync("engine_bundle.js", "utf8"), context);

const port = { postMessage: (/** @type {Uint8Array} */ reply) => process.stdout.write(reply) };
self.onmessage({ data: port });
setImmediate(() => port.onmessage({ data: fs.readFileSync(0) }));
