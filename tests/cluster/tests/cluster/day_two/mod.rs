//! What operators need in their second week: the recipes of the manual.
