// Times, in the reader's own zone and language.

function format(options) {
  const formatter = new Intl.DateTimeFormat(undefined, options);
  let last = {}; // formatting is slow, and messages in a burst often have the same second
  return (ts) => {
    const second = Math.floor(ts / 1000);
    if (second !== last.second) {
      // An imported message may carry a number that is no date.
      last = { second, text: Number.isNaN(new Date(ts).getTime()) ? "" : formatter.format(ts) };
    }
    return last.text;
  };
}

export const clock = format({ timeStyle: "short" });
export const day = format({ dateStyle: "full" });
export const moment = format({ dateStyle: "medium", timeStyle: "medium" });
