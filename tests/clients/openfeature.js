import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const { url, token, asks } = JSON.parse(process.argv[2]);
await OpenFeature.setProviderAndWait(
  new OFREPProvider({ baseUrl: url, headers: [["Authorization", `Bearer ${token}`]] }),
);
const client = OpenFeature.getClient();
const answers = [];
for (const [type, key, fallback, context] of asks) {
  answers.push(await client[`get${type}Details`](key, fallback, context));
}
console.log(JSON.stringify(answers));
