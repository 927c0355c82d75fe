#include "planner.h"

#include <stdatomic.h>
#include <stdlib.h>

static _Atomic Planner in_this_process;
static _Atomic ThreadState pythons_state;

void ape_set_planner(Planner planner, ThreadState thread_state) {
  pythons_state = thread_state;
  in_this_process = planner;
}

bool is_inside_python(void) { return in_this_process; }

Status damaged_answer(void) {
  dismiss_the_helper();
  return fail(APE_STATUS_PLANNER_FAILED, "The planner's answer is missing or damaged. Call again.");
}

static Status exchange(const Message *question, Message *answer) {
  if (question->is_incomplete) return out_of_host_memory();
  const Planner planner = in_this_process;
  const ThreadState thread_state = pythons_state;
  if (!planner) return ask_the_helper(question, answer);
  if (thread_state && !thread_state()) return ask_by_proxy(planner, question, answer);
  planner(question->words, question->count, answer);
  return answer->is_incomplete ? out_of_host_memory() : APE_STATUS_SUCCESS;
}

Status ask(Message *question, Answer *answer) {
  *answer = (Answer){.reader.is_damaged = true};
  Status status = exchange(question, &answer->message);
  free(question->words);
  if (status) return status;
  answer->reader = reader_of(answer->message.words, answer->message.count);
  status = (Status)read_word(&answer->reader, APE_STATUS_SUCCESS, APE_STATUS_PLANNER_FAILED);
  if (status) fail(status, "%s", read_text(&answer->reader).bytes);
  return answer->reader.is_damaged ? damaged_answer() : status;
}
