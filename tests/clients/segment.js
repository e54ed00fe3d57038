import { Analytics } from "@segment/analytics-node";

const { url, token, calls } = JSON.parse(process.argv[2]);
const analytics = new Analytics({ writeKey: token, host: url });
const statuses = [];
analytics.on("http_response", ({ status }) => statuses.push(status));
for (const [call, message] of calls) analytics[call](message);
await analytics.closeAndFlush({ timeout: 60_000 });
console.log(JSON.stringify(statuses));
