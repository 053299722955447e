import { QueryClientProvider } from "@tanstack/preact-query";
import { render } from "preact";
import { queries } from "./api/queries";
import { App } from "./shell/app";
import "./styles/theme.css";
import "./styles/shell.css";
import "./styles/controls.css";
import "./styles/content.css";
import "./styles/feedback.css";
import "./styles/pages.css";
import "./styles/steps.css";
import "./styles/upcoming.css";
import "./styles/editor.css";

render(
  <QueryClientProvider client={queries}>
    <App />
  </QueryClientProvider>,
  document.getElementById("app")!,
);
