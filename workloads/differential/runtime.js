// Compiled code, workers, the thread pool, children, signals and sockets in Node. The output does not depend on timing.
const { spawnSync } = require('child_process');
const crypto = require('crypto');
const { once } = require('events');
const fs = require('fs');
const net = require('net');
const { promisify } = require('util');
const { Worker } = require('worker_threads');
const zlib = require('zlib');

function compute() {
  let sum = 0;
  for (let number = 0; number < 300000; number++) {
    const boxed = { text: String(number) };
    try {
      if (number % 1000 === 0) throw new Error(boxed.text);
      sum = (sum * 31 + boxed.text.length) % 1000003;
    } catch (error) {
      sum += error.message.length;
    }
  }
  return sum;
}

async function echo(block) {
  const server = net.createServer((socket) => socket.pipe(socket)).listen('echo.socket');
  await once(server, 'listening');
  const digest = crypto.createHash('sha256');
  for await (const piece of net.connect('echo.socket').end(block)) digest.update(piece);
  await promisify(server.close).call(server);
  return digest.digest('hex');
}

async function round() {
  const source = `require('worker_threads').parentPort.postMessage((${compute})())`;
  const fromWorker = once(new Worker(source, { eval: true }), 'message');
  const block = Buffer.alloc(1 << 20, 'differential');
  const compressed = promisify(zlib.gzip)(block);
  console.log('sums', compute(), await fromWorker);
  console.log('gzip', zlib.gunzipSync(await compressed).equals(block));
  console.log('echo', await echo(block));
  console.log('open', await fs.promises.open('missing').catch((error) => error.code));
  for (const script of ['echo child; exit 5', 'kill -TERM $$']) {
    const child = spawnSync('sh', ['-c', script], { encoding: 'utf8' });
    console.log('child', child.status, child.signal, child.stdout.trim());
  }
  const signalled = once(process, 'SIGUSR2');
  process.kill(process.pid, 'SIGUSR2');
  console.log('signal', (await signalled)[0]);
}

// Waiting for a signal does not keep Node alive, but a timer does.
setInterval(() => {}, 1000);
console.log('ready');
process.stdin.once('data', async () => {
  for (let rounds = Number(process.argv[2]); rounds > 0; rounds--) await round();
  process.exit(3);
});
