// Times, in the reader's own zone and language.

function format(options) {
  const formatter = new Intl.DateTimeFormat(undefined, options);
  // An imported message may carry a number that is no date.
  return (ts) => (Number.isNaN(new Date(ts).getTime()) ? "" : formatter.format(ts));
}

export const clock = format({ timeStyle: "short" });
export const day = format({ dateStyle: "full" });
export const moment = format({ dateStyle: "medium", timeStyle: "medium" });
