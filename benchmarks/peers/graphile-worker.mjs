// Graphile Worker with its batching options on. It deletes finished jobs.
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import pg from "pg";
import { KEYS, STORE, bench, scenario } from "./harness.mjs";

const JOBS = "graphile_worker._private_jobs";
const isOrdered = scenario === "ordered";
const logger = new Logger(() => () => {});
const preset = {
  worker: {
    connectionString: STORE,
    maxPoolSize: 16,
    concurrentJobs: 24,
    localQueue: { size: isOrdered ? 500 : 2000 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
    // A fetch that finds every key locked waits for the next poll.
    pollInterval: isOrdered ? 10 : 2000,
  },
};

await bench({
  scenarios: ["drain", "ordered", "bulk"],
  workers: isOrdered ? 1 : 2,
  async open() {
    const database = new pg.Pool({ connectionString: STORE, max: 1 });
    const utils = await makeWorkerUtils({ preset, logger });
    await utils.migrate();
    /** @type {(payload: import("./harness.mjs").Input) => import("graphile-worker").AddJobsJobSpec} */
    const job = (payload) => ({
      identifier: "noop",
      payload,
      queueName: isOrdered ? `key${payload.id % KEYS}` : undefined,
    });
    return {
      add: (input) => utils.addJob("noop", input),
      addMany: (inputs) => utils.addJobs(inputs.map(job)),
      prepare: () => database.query(`VACUUM ANALYZE ${JOBS}, graphile_worker._private_job_queues`),
      unfinished: async () => (await database.query(`SELECT count(*)::int AS n FROM ${JOBS}`)).rows[0].n,
    };
  },
  work(handler) {
    const noop = /** @type {import("graphile-worker").Task} */ (handler);
    return run({ preset, logger, noHandleSignals: true, crontab: "", taskList: { noop } });
  },
});
