mod cost;
mod mistakes;
mod values;

use duely_condition::{Expression, Variables};

fn event(json: &str) -> Variables {
    let mut variables = Variables::default();
    variables.add_json("event", json);
    variables
}

fn parsed(text: &str) -> Expression {
    Expression::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn holds(condition: &str, json: &str) -> Result<bool, String> {
    parsed(condition).holds(&event(json))
}

fn text(expression: &str, json: &str) -> Result<String, String> {
    parsed(expression).text(&event(json))
}
