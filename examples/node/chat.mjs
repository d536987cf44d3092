// Sends each TEXT to a channel, and prints that channel from its start until a message is a done.
// docs/protocol.md explains each step. After `npm install` here and `hubbub start`, run:
//
//     node chat.mjs ipc://$HOME/.hubbub/run/direct CHANNEL ALIAS [TEXT...]

import { randomBytes } from "node:crypto";
import { decode, decodeMulti, encode } from "@msgpack/msgpack";
import { Dealer, Subscriber } from "zeromq";

const [endpoint, channel, alias, ...texts] = process.argv.slice(2);
// The broker holds a request for 20 seconds at most, so a longer silence means that it is gone.
const options = { linger: 0, receiveTimeout: 30_000 };
const verbs = new Dealer(options);
const presence = new Subscriber(options);
let ref = 0;

// One request is outstanding at a time, so the next reply is always its own.
async function call(verb, args) {
  await verbs.send(encode([1, ++ref, verb, args]));
  const [, error, result] = decode((await verbs.receive())[0]);
  if (error) throw new Error(`${error.code}: ${error.message}`);
  return result;
}

function* messagesIn(batches) {
  for (const [, [firstId, , ts, sender, , , texts, extras]] of decodeMulti(batches)) {
    for (const [n, text] of texts.entries()) {
      yield { id: firstId + n, ts, sender, text, ...extras?.[n] };
    }
  }
}

async function* follow(since) {
  // The broker lists us in `who` while we wait, and learns from this socket if we die.
  const token = randomBytes(10).toString("hex");
  presence.subscribe(`p${token}\0`);
  await presence.receive();
  while (true) {
    const channels = { [channel]: since };
    const pages = await call("wait", { token, alias, channels, timeout: 20, include_own: true });
    const [page] = Object.values(pages);
    if (!page) return; // The channel was closed.
    for (const message of messagesIn(page.batches)) {
      if (message.id > page.since) yield message; // A batch may begin before `since`.
    }
    since = page.upto;
  }
}

try {
  if (!alias) throw new Error("usage: node chat.mjs ENDPOINT CHANNEL ALIAS [TEXT...]");
  verbs.connect(endpoint);
  presence.connect(endpoint);
  if (texts.length) await call("send", { channel, alias, texts, key: randomBytes(10) });
  for await (const { id, sender, text, done } of follow(0)) {
    console.log(JSON.stringify({ id, sender, text }));
    if (done) break;
  }
} catch (error) {
  console.error(error.code === "EAGAIN" ? `no broker answers at ${endpoint}` : error.message);
  process.exitCode = 1;
}
