import { render } from "preact";
import { call } from "./api/client";
import "./styles/theme.css";

const status = await call("GetStatus", {});
render(
  <p>
    {status.cluster}: {status.jobs} jobs, {status.workers} workers, led by {status.leader}.
  </p>,
  document.getElementById("app")!,
);
