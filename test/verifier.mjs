// Verifies a bundle as docs/ledger.md describes it, with none of writ's code: node verifier.mjs BUNDLE KEY
import assert from "node:assert/strict";
import { createHash, createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";

const [bundle, keyText] = process.argv.slice(2).map((file) => readFileSync(file, "utf8").trim());
const bytes = (base64) => Buffer.from(base64, "base64");
const sha256 = (...parts) => parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest();

const [, name, id, key] = keyText.match(/^([^+]+)\+([^+]+)\+(.+)$/);
const publicKey = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x: bytes(key).subarray(1).toString("base64url") } });

// open returns the lines of a signed note's text.
function open(note) {
  const [text, line] = note.split("\n\n");
  const signature = bytes(line.replace(`— ${name} `, ""));
  assert.equal(signature.subarray(0, 4).toString("hex"), id);
  assert(verify(null, Buffer.from(text + "\n"), publicKey, signature.subarray(4)), "a bad signature");
  return text.split("\n");
}

// rootOf uses up the audit path of one leaf among so many.
function rootOf(leaf, index, size, path) {
  if (size === 1) return assert.equal(path.length, 0), leaf;
  const sibling = bytes(path.pop());
  const half = 2 ** (Math.ceil(Math.log2(size)) - 1);
  const children = index < half ? [rootOf(leaf, index, half, path), sibling] : [sibling, rootOf(leaf, index - half, size - half, path)];
  return sha256(Buffer.of(1), ...children);
}

const lines = bundle.split(/\r?\n/);
const signed = open(JSON.parse(lines.pop()).signature);
assert.deepEqual(signed, ["writ bundle", sha256(lines.join("\n") + "\n").toString("base64")]);
const [origin, size, root] = open(JSON.parse(lines.shift()).checkpoint);
assert.equal(origin, name);

let last;
for (const line of lines) {
  const entry = JSON.parse(line);
  if (entry.proof) {
    assert.equal(rootOf(last.hash, last.seq - 1, Number(size), entry.proof.hashes).toString("base64"), root);
    console.log("verified", last.run);
    last = undefined;
  } else {
    assert.equal(entry.prev, last?.hash.toString("base64") ?? "");
    assert(!last || (entry.run === last.run && entry.seq > last.seq));
    last = { ...entry, hash: sha256(Buffer.of(0), line) };
  }
}
assert(!last, "a run has no proof");
