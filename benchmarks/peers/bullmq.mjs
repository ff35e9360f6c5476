// BullMQ on Redis, set to delete finished jobs. Durability is the server's setting.
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { LIMIT, STORE, bench, scenario } from "./harness.mjs";

const NAME = "bench";
/** @type {() => Redis} */
const connect = () => new Redis(STORE, { maxRetriesPerRequest: null });

await bench({
  scenarios: ["limited", "single"],
  workers: 1,
  async open() {
    const queue = new Queue(NAME, { connection: connect(), defaultJobOptions: { removeOnComplete: true } });
    if (scenario === "limited") await queue.setGlobalConcurrency(LIMIT);
    return {
      add: (data) => queue.add("noop", data),
      addMany: (inputs) => queue.addBulk(inputs.map((data) => ({ name: "noop", data }))),
      unfinished: () => queue.getJobCountByTypes("waiting", "active", "delayed", "failed"),
    };
  },
  work: (handler) =>
    new Worker(NAME, async (job) => handler(job.data), { connection: connect(), concurrency: LIMIT }),
});
