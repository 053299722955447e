import { Client } from "duely";

import { fulfil, packed } from "./orders.js";

const client = new Client();
const id = Date.now();

const sent = await client.submit(fulfil, { id, cents: 500 }, { key: `order-${id}` });
await client.signal({ job: fulfil, key: `order-${id}` }, packed, { parcel: "P-7" });
console.log(await client.result(sent));

// Nobody packs this order, and it waits for one second in place of two days.
const params = { patience_ms: 1000 };
console.log(await client.call(fulfil, { id: id + 1, cents: 900 }, { params }));
