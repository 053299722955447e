package dev.duely.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URLEncoder;
import java.util.BitSet;
import java.util.Collection;
import java.util.Collections;
import java.util.HashSet;
import java.util.Set;

/** Hides secrets: as they are, line by line, and as they look in JSON and in a URL. */
final class Mask {
  /** The shortest line of a secret that is hidden by itself too. */
  private static final int TELLING_LINE = 8;

  private final Set<String> forms = new HashSet<>();

  Mask(Collection<String> secrets) {
    for (String secret : secrets) {
      String quoted = Json.quote(secret);
      String encoded = URLEncoder.encode(secret, UTF_8);
      Collections.addAll(
          forms,
          secret,
          quoted.substring(1, quoted.length() - 1),
          encoded,
          encoded.replace("+", "%20"));
      secret
          .lines()
          .map(String::strip)
          .filter(line -> line.length() >= TELLING_LINE)
          .forEach(forms::add);
    }
    forms.remove("");
  }

  String text(String text) {
    var hidden = new BitSet();
    for (String form : forms) {
      for (int at = text.indexOf(form); at >= 0; at = text.indexOf(form, at + 1)) {
        hidden.set(at, at + form.length());
      }
    }
    var masked = new StringBuilder();
    int done = 0;
    for (int at = hidden.nextSetBit(0); at >= 0; at = hidden.nextSetBit(done)) {
      masked.append(text, done, at).append("***");
      done = hidden.nextClearBit(at);
    }
    return done == 0 ? text : masked.append(text, done, text.length()).toString();
  }

  /** Masks within the strings of JSON, which stays valid. */
  String json(String json) {
    return forms.isEmpty() || json.isEmpty() ? json : Json.mapStrings(json, this::text);
  }
}
